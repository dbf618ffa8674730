package rest

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type backupTargetRef struct {
	Target string `path:"target" doc:"A backup target's name."`
}

type backupTargetBody[T any] struct {
	Target string `path:"target" doc:"A backup target's name."`
	Body   T
}

type backupRef struct {
	Backup string `path:"backup" doc:"A backup's ID, or a volume's name or ID for its newest backup."`
	Target string `query:"target" maxLength:"63" doc:"Default: any target."`
}

type backupFileRef struct {
	Backup string `path:"backup" doc:"A backup's ID, or a volume's name or ID for its newest backup."`
	Target string `query:"target" maxLength:"63" doc:"Default: any target."`
	Path   string `query:"path" maxLength:"4096" doc:"Below the volume's root."`
}

func (e *handler) backupTargetRoutes() {
	register(e, route{id: "BackupTargets", pattern: "GET /backup-targets", action: auth.Read,
		summary: "List backup targets"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.BackupTarget], error) {
			return e.Backups.Targets(ctx, *in)
		})
	register(e, route{id: "AddBackupTarget", pattern: "POST /backup-targets", action: auth.ManageBackups,
		status: http.StatusCreated, summary: "Create or open a restic repository"},
		func(ctx context.Context, in *body[api.AddBackupTarget]) (api.AddedBackupTarget, error) {
			return e.Backups.AddTarget(ctx, in.Body)
		})
	register(e, route{id: "BackupTarget", pattern: "GET /backup-targets/{target}", action: auth.Read,
		summary: "Show a backup target"},
		func(ctx context.Context, in *backupTargetRef) (api.BackupTarget, error) {
			return e.Backups.Target(ctx, in.Target)
		})
	register(e, route{id: "UpdateBackupTarget", pattern: "PATCH /backup-targets/{target}", action: auth.ManageBackups,
		summary: "Change a backup target"},
		func(ctx context.Context, in *backupTargetBody[api.UpdateBackupTarget]) (api.BackupTarget, error) {
			return e.Backups.UpdateTarget(ctx, in.Target, in.Body)
		})
	registerNoContent(e, route{id: "RemoveBackupTarget", pattern: "DELETE /backup-targets/{target}",
		action: auth.ManageBackups, summary: "Forget a backup target, and leave its repository as it is"},
		func(ctx context.Context, in *backupTargetRef) error { return e.Backups.RemoveTarget(ctx, in.Target) })
	register(e, route{id: "VerifyBackups", pattern: "POST /backup-targets/{target}/verify", action: auth.ManageBackups,
		status: http.StatusAccepted, summary: "Read back all data in a target"},
		func(ctx context.Context, in *backupTargetBody[api.VerifyBackups]) (api.Job, error) {
			return e.Backups.Verify(ctx, in.Target, in.Body)
		})
	register(e, route{id: "RestoreAllBackups", pattern: "POST /backup-targets/{target}/restore",
		action: auth.ManageBackups,
		status: http.StatusAccepted, summary: "Restore each volume in a target"},
		func(ctx context.Context, in *backupTargetBody[api.RestoreAllBackups]) (api.RestorePlan, error) {
			return e.Backups.RestoreAll(ctx, in.Target, in.Body)
		})
	register(e, route{id: "RestoreSettings", pattern: "POST /backup-targets/{target}/restore-settings",
		action: auth.ManageBackups, summary: "Restore an appliance's settings at the next start"},
		func(ctx context.Context, in *backupTargetBody[api.RestoreSettings]) (api.SavedSettings, error) {
			return e.Backups.RestoreSettings(ctx, in.Target, in.Body)
		})
}

func (e *handler) backupRoutes() {
	e.backupTargetRoutes()
	register(e, route{id: "Backups", pattern: "GET /backups", action: auth.Read,
		summary: "List backups, the newest first"},
		func(ctx context.Context, in *api.BackupFilter) (api.Page[api.Backup], error) {
			if err := peerOf(ctx).Check(auth.CreateBackup); err != nil && in.Refresh { // It runs restic.
				return api.Page[api.Backup]{}, err
			}
			return e.Backups.List(ctx, *in)
		})
	register(e, route{id: "CreateBackup", pattern: "POST /backups", action: auth.CreateBackup,
		status: http.StatusAccepted, summary: "Back up volumes, and the appliance's settings"},
		func(ctx context.Context, in *body[api.CreateBackup]) (api.StartedBackup, error) {
			return e.Backups.Create(ctx, in.Body)
		})
	register(e, route{id: "RestoreBackup", pattern: "POST /backups/restore", action: auth.UseBackups,
		status: http.StatusCreated, summary: "Restore a backup as a new volume"},
		func(ctx context.Context, in *body[api.RestoreBackup]) (api.Volume, error) {
			return e.Backups.Restore(ctx, in.Body)
		})
	register(e, route{id: "Backup", pattern: "GET /backups/{backup}", action: auth.Read,
		summary: "Show a backup"},
		func(ctx context.Context, in *backupRef) (api.Backup, error) {
			return e.Backups.Get(ctx, in.Backup, in.Target)
		})
	register(e, route{id: "DeleteBackup", pattern: "DELETE /backups/{backup}", action: auth.UseBackups,
		status: http.StatusAccepted, summary: "Delete a backup permanently, by its ID"},
		func(ctx context.Context, in *backupRef) (api.Job, error) {
			return e.Backups.Delete(ctx, in.Backup, in.Target)
		})
	huma.Register(e.api, e.operation(route{id: "ReadBackupFile", pattern: "GET /backups/{backup}/file",
		action: auth.UseBackups, summary: "Download a file from a backup, or a directory as a tar archive"}),
		func(_ context.Context, in *backupFileRef) (*huma.StreamResponse, error) {
			return &huma.StreamResponse{Body: func(call huma.Context) {
				e.sendDownload(call, func(ctx context.Context, out io.Writer) error {
					return e.Backups.ReadFile(ctx, in.Backup, in.Target, in.Path, out)
				})
			}}, nil
		})
}
