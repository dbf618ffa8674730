package main

import (
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

// sharingFlags holds the flags of create, adopt and set that set a file volume's owner and users.
type sharingFlags struct {
	owner, mode string
	users       []string
	timeMachine bool
}

func (f *sharingFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.owner, "owner", "", "file volumes: the `UID:GID` of the top directory")
	flags.StringVar(&f.mode, "mode", "",
		"file volumes: the octal `mode` of the top directory (default: 0777, or 0770 with --smb-users)")
	flags.StringArrayVar(&f.users, "smb-users", nil,
		"file volumes: make it private to this `list` of users and @GID groups; \"\" shares it by one password")
	flags.BoolVar(&f.timeMachine, "time-machine", false, "file volumes: offer it to macOS as a Time Machine target")
	completeFlag(command, "smb-users", complete(userNames))
}

func (f *sharingFlags) smbUsers() []string { return api.SplitClients(strings.Join(f.users, ",")) }

func (f *sharingFlags) addToCreate(command *cobra.Command, request *api.CreateVolume) error {
	request.Owner, request.Mode, request.SMBUsers, request.TimeMachine = f.owner, f.mode, f.smbUsers(), f.timeMachine
	if command.Flags().Changed("smb-users") && len(request.SMBUsers) == 0 {
		return usagef("--smb-users is empty, so the volume would not be private; name a user, or leave the flag out")
	}
	return nil
}

func (f *sharingFlags) addToUpdate(command *cobra.Command, request *api.UpdateVolume) {
	request.Owner, request.Mode = f.owner, f.mode
	if command.Flags().Changed("smb-users") {
		request.SMBUsers = new(append([]string{}, f.smbUsers()...))
	}
	if command.Flags().Changed("time-machine") {
		request.TimeMachine = &f.timeMachine
	}
}

func addSharing(f *fields, v api.Volume) {
	if v.Owner != "" {
		f.add("Owner", v.Owner)
	}
	if v.Mode != "" {
		f.add("Mode", v.Mode)
	}
	if len(v.SMBUsers) > 0 {
		f.add("SMB users", strings.Join(v.SMBUsers, ", "))
	}
	if len(v.LockedOut) > 0 {
		f.add("Locked out", strings.Join(v.LockedOut, ", ")+
			", by that owner and mode; give --owner a group that they are in, or set an ACL")
	}
	if v.TimeMachine {
		f.add("Time Machine", "yes")
	}
}
