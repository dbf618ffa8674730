package main

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

func newVolume() *cobra.Command {
	command := group("volume", "Create, share, change and delete volumes",
		newVolumeCreate(), newVolumeAdopt(), newVolumeList(), newVolumeShow(),
		newVolumeAllow(), newVolumeDeny(), newVolumeResize(), newVolumeSet(), newVolumeLabel(),
		newVolumeRotatePassword(), newVolumeDelete(), newVolumeUndelete(), newVolumePurge())
	command.Aliases = []string{"volumes"}
	return command
}

func newVolumeAllow() *cobra.Command {
	var grant api.Grant
	command := clientCommand(&cobra.Command{
		Use: "allow NAME WHO", Short: "Grant access to an address, a CIDR or an IQN, or change its grant",
		Example: `  stowage volume allow db iqn.2004-10.com.ubuntu:01:5f3a
  stowage volume allow web 192.0.2.0/24 --read-only`,
		ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		grant.Who = args[1]
		volume, err := s.client.Allow(s.ctx, args[0], grant)
		if err != nil {
			return err
		}
		return show(s.printer, volume, func() { s.describeGrants(volume) })
	})
	addRightsFlags(command, &grant)
	return command
}

func newVolumeDeny() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "deny NAME WHO", Short: "Remove a grant, and cut its clients off",
		Long: `Remove a grant, and cut its clients off. When the command returns, those clients have no I/O in flight
and can start no more.

WHO is the address, CIDR or IQN of the grant. A client that another grant also admits keeps its access.`,
		Example: "  stowage volume deny db 192.0.2.11", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		before, err := s.client.Volume(s.ctx, args[0])
		if err != nil {
			return err
		}
		volume, err := s.client.Deny(s.ctx, before.ID, args[1])
		if err != nil {
			return err
		}
		if slices.Equal(before.Grants, volume.Grants) {
			s.notef("Volume %q had no grant for %q, so none was removed.", volume.Name, args[1])
		}
		for _, grant := range volume.Grants {
			if covers(grant.Who, args[1]) {
				s.notef("Warning: %s is not cut off, since the grant to %s admits it too.", args[1], grant.Who)
			}
		}
		return show(s.printer, volume, func() { s.describeGrants(volume) })
	})
}

// covers reports whether network is a CIDR that holds the address or CIDR who.
func covers(network, who string) bool {
	outer, _ := netip.ParsePrefix(network) // What does not parse is zero, which holds nothing and lies in nothing.
	text, bits, isCIDR := strings.Cut(strings.TrimSpace(who), "/")
	address, _ := netip.ParseAddr(text)
	length, _ := strconv.Atoi(bits)
	return outer.Contains(address) && (!isCIDR || length >= outer.Bits())
}

func (p *printer) describeGrants(volume api.Volume) {
	p.linef("Volume %q admits%s", volume.Name, either(len(volume.Grants) == 0, " nobody.", ":"))
	for _, grant := range volume.Grants {
		p.linef("  %s", formatGrant(grant))
	}
}

func newVolumeResize() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "resize NAME SIZE", Short: "Grow a volume while it is in use, or shrink a file volume",
		Example: "  stowage volume resize db 20GiB", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		size, err := api.ParseNewSize(args[1])
		if err != nil {
			return err
		}
		volume, err := s.client.UpdateVolume(s.ctx, args[0], api.UpdateVolume{SizeBytes: &size})
		if err != nil {
			return err
		}
		return showLine(s.printer, volume, "Volume %q is %s now.%s", volume.Name, api.FormatSize(volume.SizeBytes),
			either(volume.Type == api.TypeBlock,
				" On its client, run `iscsiadm -m session --rescan`, then grow the filesystem.", ""))
	})
}

func newVolumeSet() *cobra.Command {
	var (
		protocols []string
		encrypt   bool
		inodes    int64
	)
	command := clientCommand(&cobra.Command{
		Use: "set NAME", Short: "Change a file volume's protocols, SMB encryption or inode limit",
		Example: `  stowage volume set web --protocols nfs4,smb --smb-encrypt
  stowage volume set web --smb-encrypt=false --inodes 5000000`,
		ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		change := api.UpdateVolume{Protocols: parseProtocols(protocols)}
		if s.command.Flags().Changed("smb-encrypt") {
			change.SMBEncrypt = &encrypt
		}
		if s.command.Flags().Changed("inodes") {
			change.InodeLimit = &inodes
		}
		if change.Protocols == nil && change.SMBEncrypt == nil && change.InodeLimit == nil {
			return usagef("there is nothing to set; give --protocols, --smb-encrypt or --inodes")
		}
		volume, err := s.client.UpdateVolume(s.ctx, args[0], change)
		if err != nil {
			return err
		}
		return show(s.printer, volume, func() { s.describeVolume(volume, nil) })
	})
	addFileFlags(command, &protocols, &encrypt, &inodes)
	return command
}

func newVolumeLabel() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "label NAME KEY=VALUE...", Short: "Set a volume's labels; KEY- removes one",
		Example: "  stowage volume label db team=payments tier-", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		volume, err := s.client.Volume(s.ctx, args[0])
		if err != nil {
			return err
		}
		labels := map[string]string{}
		maps.Copy(labels, volume.Labels)
		for _, word := range args[1:] {
			if key, remove := strings.CutSuffix(word, "-"); remove && !strings.Contains(word, "=") {
				delete(labels, key)
				continue
			}
			added, err := parseLabels([]string{word})
			if err != nil {
				return err
			}
			maps.Copy(labels, added)
		}
		if volume, err = s.client.UpdateVolume(s.ctx, volume.ID, api.UpdateVolume{Labels: &labels}); err != nil {
			return err
		}
		return showLine(s.printer, volume, "Volume %q has %s.", volume.Name,
			either(len(volume.Labels) == 0, "no labels", "the labels "+strings.Join(formatLabels(volume.Labels), ", ")))
	})
}

func newVolumeRotatePassword() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "rotate-password NAME", Short: "Give a volume a new SMB password or new CHAP secrets, and print them",
		Example: "  stowage volume rotate-password web", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		volume, err := s.client.RotatePassword(s.ctx, args[0])
		if err != nil {
			return err
		}
		return show(s.printer, volume, func() {
			if volume.SMB != nil {
				s.linef("%s", volume.SMB.Password)
			} else {
				s.describeVolume(volume, nil) // Its initiators need the new lines.
			}
		})
	})
}
