package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

func addCacheFlag(command *cobra.Command, mode *api.CacheMode) {
	command.Flags().StringVar((*string)(mode), "cache", "",
		"block volumes: the cache `mode`, writethrough or writeback (default for a new volume: writethrough)")
	suggest(command, "cache", string(api.CacheWritethrough), string(api.CacheWriteback))
}

func newVolumeClearFault() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "clear-fault NAME", Short: "Let initiators that may have lost writes use a disk again",
		Long: `Let initiators that may have lost writes use a disk again.

After a failed sync, or a power cut in writeback mode, a disk fails the I/O of the initiators that were using
it until they have logged out. Use this command for an initiator that can't log out, such as one that has
rebooted. Unmount the disk on each client first: a filesystem that is still mounted relies on the lost writes,
and would be corrupted. The command also forgets the sessions that were disconnected without a logout.`,
		Example: "  stowage volume clear-fault db", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		volume, err := s.client.ClearFault(s.ctx, args[0])
		if err != nil {
			return err
		}
		return showLine(s.printer, volume, "Volume %q has no faulted initiator now.", volume.Name)
	})
}

func addCache(f *fields, cache *api.WriteCache) {
	if cache == nil {
		return
	}
	if cache.Pending == "" {
		f.add("Cache", string(cache.Mode))
	} else {
		f.add("Cache", fmt.Sprintf("%s; %s is not in effect: %s", cache.InEffect, cache.Mode, cache.Pending))
	}
	f.add("Faulted", mapSlice(cache.Faults, func(fault api.Fault) string {
		return either(fault.Initiator == "", "every initiator", fault.Initiator) + ", since " + formatTime(fault.Since)
	})...)
}
