package main

import (
	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

func newVolumeMove() *cobra.Command {
	var request api.MoveVolume
	command := clientCommand(&cobra.Command{
		Use: "move NAME", Short: "Move a volume and its snapshots to another pool",
		Long: `Move a volume and its snapshots to another pool. It keeps its ID, its grants and its secrets.

A disk stays in use. A file volume is copied while it is in use, and switches to the new pool once all of
its clients have unmounted it.`,
		Example: "  stowage volume move db --pool fast", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		if request.Pool == "" {
			return usagef("a move needs --pool; `stowage pool list` shows the pools")
		}
		volume, err := s.client.Volume(s.ctx, args[0])
		if err != nil {
			return err
		}
		job, err := s.client.MoveVolume(s.ctx, volume.ID, request)
		if err != nil {
			return err
		}
		s.notef("%s", api.MoveNotice(volume.Type))
		if _, err := s.waitForJob(job, "Moving"); err != nil {
			return err
		}
		if volume, err = s.client.Volume(s.ctx, volume.ID); err != nil {
			return err
		}
		return showLine(s.printer, volume, "Volume %q is in pool %q now.", volume.Name, volume.Pool)
	})
	command.Flags().StringVar(&request.Pool, "pool", "", "`name` of the pool to move to")
	completeFlag(command, "pool", complete(poolNames))
	return command
}

func newVolumeRename() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "rename NAME NEW", Short: "Rename a volume, with its NFS path and its SMB share",
		Example: "  stowage volume rename web web-old", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		volume, err := s.client.RenameVolume(s.ctx, args[0], api.RenameVolume{Name: args[1]})
		if err != nil {
			return err
		}
		return showLine(s.printer, volume, "The volume is named %q now. %s", volume.Name, api.RenameNotice(volume.Type))
	})
}

func newPoolDrain() *cobra.Command {
	var request api.DrainPool
	command := clientCommand(&cobra.Command{
		Use: "drain NAME", Short: "Move all volumes of a pool, with their snapshots, to another pool",
		Example: "  stowage pool drain old --to new", ValidArgsFunction: completeFirst(poolNames),
	}, func(s *session, args []string) error {
		if request.To == "" {
			return usagef("a drain needs --to; `stowage pool list` shows the pools")
		}
		job, err := s.client.DrainPool(s.ctx, args[0], request)
		if err != nil {
			return err
		}
		s.notef("%s", api.MoveNotice(api.TypeBlock))
		s.notef("%s", api.MoveNotice(api.TypeFile))
		if _, err := s.waitForJob(job, "Draining"); err != nil {
			return err
		}
		pool, err := s.client.Pool(s.ctx, args[0])
		if err != nil {
			return err
		}
		if pool.Space.TrashBytes > 0 || pool.Space.SnapshotBytes > 0 {
			s.notef("Deleted volumes and their snapshots were not moved. To keep one, undelete it and drain again.")
		}
		if pool.Default {
			s.notef("New volumes still go to this pool; `stowage pool set-default` chooses another.")
		}
		return showLine(s.printer, pool, "Pool %q is drained.", pool.Name)
	})
	command.Flags().StringVar(&request.To, "to", "", "`name` of the pool to move the volumes to")
	completeFlag(command, "to", complete(poolNames))
	return command
}
