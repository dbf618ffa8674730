package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"stowage.dev/stowage/api"
)

// BackupTargets returns a page of backup targets.
func (c *Client) BackupTargets(ctx context.Context, paging api.Paging) (api.Page[api.BackupTarget], error) {
	return get[api.Page[api.BackupTarget]](ctx, c, route{"backup-targets"}, listQuery(paging, nil))
}

// BackupTarget returns a backup target by its name.
func (c *Client) BackupTarget(ctx context.Context, name string) (api.BackupTarget, error) {
	return get[api.BackupTarget](ctx, c, route{"backup-targets", name}, nil)
}

// AddBackupTarget creates or opens a restic repository. A password that the appliance makes is returned only this once.
func (c *Client) AddBackupTarget(ctx context.Context, request api.AddBackupTarget) (api.AddedBackupTarget, error) {
	return call[api.AddedBackupTarget](ctx, c, http.MethodPost, route{"backup-targets"}, nil, &request)
}

// UpdateBackupTarget changes a backup target.
func (c *Client) UpdateBackupTarget(
	ctx context.Context, name string, request api.UpdateBackupTarget,
) (api.BackupTarget, error) {
	return call[api.BackupTarget](ctx, c, http.MethodPatch, route{"backup-targets", name}, nil, &request)
}

// RemoveBackupTarget forgets a backup target and its password. The repository stays as it is.
func (c *Client) RemoveBackupTarget(ctx context.Context, name string) error {
	return c.remove(ctx, route{"backup-targets", name}, nil)
}

// VerifyBackups starts to read back all data in a target: see [Client.WaitForJob].
func (c *Client) VerifyBackups(ctx context.Context, target string, request api.VerifyBackups) (api.Job, error) {
	return call[api.Job](ctx, c, http.MethodPost, route{"backup-targets", target, "verify"}, nil, &request)
}

// RestoreAllBackups starts to restore each volume in a target: see [Client.WaitForJob].
func (c *Client) RestoreAllBackups(
	ctx context.Context, target string, request api.RestoreAllBackups,
) (api.RestorePlan, error) {
	return call[api.RestorePlan](ctx, c, http.MethodPost, route{"backup-targets", target, "restore"}, nil, &request)
}

// RestoreSettings fetches an appliance's settings from a target. They take effect when the appliance is restarted.
func (c *Client) RestoreSettings(
	ctx context.Context, target string, request api.RestoreSettings,
) (api.SavedSettings, error) {
	path := route{"backup-targets", target, "restore-settings"}
	return call[api.SavedSettings](ctx, c, http.MethodPost, path, nil, &request)
}

// Backups returns a page of backups, the newest first.
func (c *Client) Backups(ctx context.Context, filter api.BackupFilter) (api.Page[api.Backup], error) {
	query := listQuery(filter.Paging,
		map[string]string{"volume": filter.Volume, "target": filter.Target, "group": filter.Group})
	if filter.Refresh {
		query.Set("refresh", "true")
	}
	return get[api.Page[api.Backup]](ctx, c, route{"backups"}, query)
}

func inTarget(target string) url.Values {
	return listQuery(api.Paging{}, map[string]string{"target": target})
}

// Backup returns a backup by its ID, or the newest backup of a volume. The target may be empty.
func (c *Client) Backup(ctx context.Context, backup, target string) (api.Backup, error) {
	return get[api.Backup](ctx, c, route{"backups", backup}, inTarget(target))
}

// CreateBackup starts a backup: see [Client.WaitForJob].
func (c *Client) CreateBackup(ctx context.Context, request api.CreateBackup) (api.StartedBackup, error) {
	return call[api.StartedBackup](ctx, c, http.MethodPost, route{"backups"}, nil, &request)
}

// RestoreBackup creates a volume from a backup. It is still creating: see [Client.WaitForVolume].
func (c *Client) RestoreBackup(ctx context.Context, request api.RestoreBackup) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPost, route{"backups", "restore"}, nil, &request)
}

// DeleteBackup starts to delete a backup permanently: see [Client.WaitForJob]. The target may be empty.
func (c *Client) DeleteBackup(ctx context.Context, id, target string) (api.Job, error) {
	return call[api.Job, none](ctx, c, http.MethodDelete, route{"backups", id}, inTarget(target), nil)
}

// ReadBackupFile writes one file of a file volume's backup to w, or a directory as a tar archive. The target may be
// empty. After an error, what has been written is incomplete.
func (c *Client) ReadBackupFile(ctx context.Context, backup, target, path string, w io.Writer) error {
	query := inTarget(target)
	query.Set("path", path)
	return c.download(ctx, route{"backups", backup, "file"}, query, w)
}
