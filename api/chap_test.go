package api

import (
	"strings"
	"testing"
)

func TestCHAPSecretsAreReadAsEditorsSaveThem(t *testing.T) {
	want := ChosenCHAP{Secret: "initiator-secret", TargetSecret: "target-secret"}
	for _, text := range []string{
		"initiator-secret\ntarget-secret", "\uFEFFinitiator-secret \r\n\r\ntarget-secret\r\n",
	} {
		if got, err := ParseCHAPSecrets(text); got != want || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "hush", "hush hush hush", "hush-hush-hushé", "hush-hush-hush\nhush-hush-hush", "hush\nhush\nhush",
		strings.Repeat("hush", 64),
	} {
		if _, err := ParseCHAPSecrets(text); CodeOf(err) != CodeInvalid || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzParseCHAPSecrets(f *testing.F) {
	f.Add("initiator-secret\r\ntarget-secret\n")
	f.Fuzz(func(t *testing.T, text string) {
		chosen, err := ParseCHAPSecrets(text)
		if err != nil {
			return
		}
		again, err := ParseCHAPSecrets(chosen.Secret + "\n" + chosen.TargetSecret)
		if again != chosen || err != nil || len(chosen.Secret) < MinCHAPSecretBytes {
			t.Errorf("%q gave %v, and then %v, %v", text, chosen, again, err)
		}
	})
}
