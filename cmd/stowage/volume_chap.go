package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

// maxSecretFileBytes is far more than two secrets take, and stops a mistake such as a disk image.
const maxSecretFileBytes = 4096

// chapFlags holds the flags that create, adopt and set share.
type chapFlags struct {
	on                           bool
	secretFile, user, targetUser string
}

func (f *chapFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&f.on, "chap", false, "block volumes: require CHAP authentication, by default with generated secrets")
	flags.StringVar(&f.secretFile, "chap-secret-file", "",
		"`file` with the CHAP secret, and on a second line the target's for mutual CHAP; - is standard input")
	flags.StringVar(&f.user, "chap-user", "", "the initiator's CHAP `name` (default: the volume's ID)")
	flags.StringVar(&f.targetUser, "chap-target-user", "", "the target's `name` for mutual CHAP (default: stowage-ID)")
}

// chosen returns the credentials that the flags give, or nil if they give none.
func (f *chapFlags) chosen(command *cobra.Command) (*api.ChosenCHAP, error) {
	var chosen api.ChosenCHAP
	if command.Flags().Changed("chap-secret-file") {
		var err error
		if chosen, err = readCHAPSecrets(f.secretFile, command.InOrStdin()); err != nil {
			return nil, fmt.Errorf("--chap-secret-file: %w", err)
		}
	}
	chosen.User, chosen.TargetUser = f.user, f.targetUser
	switch {
	case chosen == api.ChosenCHAP{}:
		return nil, nil
	case !f.on && command.Flags().Changed("chap"):
		return nil, usagef("--chap=false turns CHAP off, so leave its names and secrets out")
	}
	return &chosen, nil
}

func readCHAPSecrets(path string, input io.Reader) (api.ChosenCHAP, error) {
	text, err := readSecretFile(path, input)
	if err != nil {
		return api.ChosenCHAP{}, err
	}
	return api.ParseCHAPSecrets(text)
}

// readSecretFile returns the text of a small file, or of input if path is "-".
func readSecretFile(path string, input io.Reader) (string, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		input = file
	}
	text, err := io.ReadAll(io.LimitReader(input, maxSecretFileBytes+1))
	if err == nil && len(text) > maxSecretFileBytes {
		err = fmt.Errorf("it has over %d bytes; give a file that holds only the secret", maxSecretFileBytes)
	}
	return string(text), err
}
