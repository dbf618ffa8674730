package api_test

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/require"
)

func TestParseEnvTakesWhatPeopleSave(t *testing.T) {
	for _, text := range []string{
		"A=1\nB=x=$y#z", "\uFEFFA=1\r\nB=x=$y#z\r\n", "# Keys\n\nexport A='1' # The ID\n B = \"x=$y#z\" \n",
	} {
		env, err := api.ParseEnv(text)
		require.NoError(t, err)
		require.Equal(t, map[string]string{"A": "1", "B": "x=$y#z"}, env)
	}
	for _, text := range []string{
		"hunter2", "=hunter2", "A='hunter2", "A=1\nA=hunter2", "\xff\xfeA\x00=\x00hunter2", "A=hunter2 # The key",
	} {
		_, err := api.ParseEnv(text)
		require.Equal(t, api.CodeInvalid, api.CodeOf(err))
		require.True(t, !strings.Contains(err.Error(), "hunter2"), "a secret is in: %v", err)
	}
}

func FuzzParseEnv(f *testing.F) {
	f.Add("export A='1' # c\nB=2")
	f.Fuzz(func(t *testing.T, text string) {
		env, _ := api.ParseEnv(text)
		for name, value := range env {
			require.True(t, name != "" && !strings.Contains(name+value, "\n"), "got %q=%q", name, value)
		}
	})
}
