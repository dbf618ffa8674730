package api

import (
	"strings"
	"time"
)

// BackupTarget is a restic repository that holds backups. It never shows a secret.
type BackupTarget struct {
	Name       string            `json:"name"`
	Repository string            `json:"repository" doc:"Its address in restic's syntax, with any password removed."`
	EnvNames   []string          `json:"env_names,omitempty" doc:"The environment variables that restic gets."`
	Options    map[string]string `json:"options,omitempty"`
	BackupTargetSettings

	Backups    int        `json:"backups" doc:"How many backups it held when it was last listed."`
	ListedAt   time.Time  `json:"listed_at" doc:"When its backups were last listed."`
	VerifiedAt *time.Time `json:"verified_at,omitempty" doc:"When all of its data was last read back intact."`
	Damaged    bool       `json:"damaged,omitempty" doc:"A verify found damage, and none has passed since."`
	Problem    string     `json:"problem,omitempty" doc:"What is wrong with the target, if anything."`
	CreatedAt  time.Time  `json:"created_at"`
}

// BackupTargetSettings says how Stowage uses a repository.
type BackupTargetSettings struct {
	ReadOnly           bool  `json:"read_only,omitempty" doc:"Only list and restore; never write, not even a lock."`
	AppendOnly         bool  `json:"append_only,omitempty" doc:"Never delete a backup, and never prune."`
	SkipSettings       bool  `json:"skip_settings,omitempty" doc:"Leave the appliance's own settings out of backups."`
	MaxBandwidthBytes  int64 `json:"max_bandwidth_bytes,omitempty" doc:"Per second. Restores are not limited."`
	VerifyEverySeconds int64 `json:"verify_every_seconds,omitempty" doc:"Default: verify only on request."`
}

// AddBackupTarget is the request to create or open a repository.
type AddBackupTarget struct {
	Name       string            `json:"name"`
	Repository string            `json:"repository" doc:"An absolute path, s3:..., sftp:..., or as restic takes it."`
	Password   string            `json:"password,omitempty" doc:"Default for a new repository: a random one."`
	Env        map[string]string `json:"env,omitempty" doc:"The back end's credentials, such as AWS_ACCESS_KEY_ID."`
	Options    map[string]string `json:"options,omitempty" doc:"For restic's --option. They are not secret."`
	BackupTargetSettings
}

// AddedBackupTarget is the reply to [AddBackupTarget].
type AddedBackupTarget struct {
	BackupTarget
	Created  bool   `json:"created" doc:"The repository is new."`
	Password string `json:"password,omitempty" doc:"Only if Stowage made it. It is shown this once: keep it elsewhere."`
	Warning  string `json:"warning,omitempty" doc:"Why the target gives little protection, if so."`
}

// UpdateBackupTarget is the request to change a target. Omitted fields keep their values.
type UpdateBackupTarget struct {
	Password           *string            `json:"password,omitempty" doc:"One that the repository already accepts."`
	Env                *map[string]string `json:"env,omitempty" doc:"Replaces all variables."`
	Options            *map[string]string `json:"options,omitempty" doc:"Replaces all options."`
	ReadOnly           *bool              `json:"read_only,omitempty"`
	AppendOnly         *bool              `json:"append_only,omitempty"`
	SkipSettings       *bool              `json:"skip_settings,omitempty"`
	MaxBandwidthBytes  *int64             `json:"max_bandwidth_bytes,omitempty" doc:"0 removes the limit."`
	VerifyEverySeconds *int64             `json:"verify_every_seconds,omitempty" doc:"0 ends scheduled verifies."`
}

// Backup is a complete copy of one snapshot in a target. It remains when its volume is deleted.
type Backup struct {
	ID           string     `json:"id" doc:"24 hex digits."`
	Target       string     `json:"target"`
	VolumeID     string     `json:"volume_id"`
	VolumeName   string     `json:"volume_name" doc:"The volume's name at the time."`
	SnapshotName string     `json:"snapshot_name"`
	Type         VolumeType `json:"type"`
	SizeBytes    int64      `json:"size_bytes" doc:"The volume's size."`
	UsedBytes    int64      `json:"used_bytes" doc:"The space that the snapshot took in its pool."`
	ReadFiles    int64      `json:"read_files" doc:"How many files, or bands of a disk, restic had to read."`
	AddedBytes   int64      `json:"added_bytes" doc:"What was new to the repository, before compression."`
	Appliance    string     `json:"appliance" doc:"The ID of the appliance that made it."`
	Host         string     `json:"host" doc:"That appliance's host name."`
	Schedule     string     `json:"schedule,omitempty" doc:"The schedule whose retention applies to it."`
	Group        string     `json:"group" doc:"The ID of its backup group: the backups that were made together."`
	GroupSize    int        `json:"group_size" doc:"How many volumes were to be backed up together."`
	Caveat       string     `json:"caveat,omitempty" doc:"Why its files may be from different moments, if so."`
	SnapshotAt   time.Time  `json:"snapshot_at" doc:"The point in time that it holds."`
	CompletedAt  time.Time  `json:"completed_at"`
}

// BackupFilter selects backups. The newest come first.
type BackupFilter struct {
	Paging
	Volume  string `query:"volume" maxLength:"63" doc:"The name or ID of a volume, which need not exist."`
	Target  string `query:"target" maxLength:"63"`
	Group   string `query:"group" maxLength:"63"`
	Refresh bool   `query:"refresh" doc:"List the repositories again, to see what other appliances have changed."`
}

// CreateBackup is the request to back up volumes together, and the appliance's settings with them. Without sources, it
// backs up only the settings.
type CreateBackup struct {
	Sources []string `json:"sources,omitempty" doc:"Each is VOLUME@SNAPSHOT, or a VOLUME of which a snapshot is taken."`
	Target  string   `json:"target"`
}

// RestoreBackup is the request to restore a backup as a new volume.
type RestoreBackup struct {
	Backup string `json:"backup" doc:"A backup's ID, or a volume's name or ID for its newest backup."`
	Target string `json:"target,omitempty" doc:"Default: any target."`
	As     string `json:"as,omitempty" doc:"The new volume's name. Default: the name in the backup."`
	Pool   string `json:"pool,omitempty"`
	KeepID bool   `json:"keep_id,omitempty" doc:"Keep the volume's ID and secrets. The ID must be free."`
	Grants bool   `json:"grants,omitempty" doc:"Restore its grants too, except those to Kubernetes nodes."`
}

// RestoreAllBackups is the request to restore the newest backup of each volume in a target, with its name and ID.
// Volumes that exist are skipped, so the request is safe to repeat.
type RestoreAllBackups struct {
	Appliance string `json:"appliance,omitempty" doc:"Only the backups that this appliance made, by ID or host name."`
	Group     string `json:"group,omitempty" doc:"Only the backups that were made together as this group."`
	Suffix    string `json:"suffix,omitempty" doc:"Restore copies, with new IDs and with this added to each name."`
	Pool      string `json:"pool,omitempty" doc:"Default: the pool with the old pool's name, or else the default."`
	Grants    bool   `json:"grants,omitempty" doc:"Restore grants too, except those to Kubernetes nodes."`
}

// VerifyBackups is the request to read back all data in a target.
type VerifyBackups struct {
	Repair bool `json:"repair,omitempty" doc:"Take damaged packs out, so that later backups store their data again."`
}

// StartedBackup is the reply to [CreateBackup].
type StartedBackup struct {
	Job   Job    `json:"job"`
	Group string `json:"group" doc:"The group of the backups that the job makes."`
}

// RestorePlan is the reply to [RestoreAllBackups].
type RestorePlan struct {
	Job     Job      `json:"job"`
	Backups []Backup `json:"backups" nullable:"false" doc:"What the job restores."`
	Notes   []string `json:"notes,omitempty" doc:"What it skips, and which volumes are not of one point in time."`
}

// RestoreSettings is the request to restore the appliance's settings from a target. It takes effect at the next start.
type RestoreSettings struct {
	Appliance string `json:"appliance,omitempty" doc:"The appliance that saved them, by ID or host name."`
	Group     string `json:"group,omitempty" doc:"Those that were saved with this group. Default: the newest."`
}

// SavedSettings describes a backup of an appliance's settings.
type SavedSettings struct {
	Appliance string    `json:"appliance"`
	Host      string    `json:"host"`
	Group     string    `json:"group"`
	SavedAt   time.Time `json:"saved_at"`
}

// OutcomeTrailer is the HTTP trailer of a download. It holds [OutcomeComplete], or else why the data ended early.
const (
	OutcomeTrailer  = "Stowage-Outcome"
	OutcomeComplete = "complete"
)

// Summary lists the settings that differ from the defaults, for people.
func (s BackupTargetSettings) Summary() string {
	var parts []string
	add := func(isSet bool, text string) {
		if isSet {
			parts = append(parts, text)
		}
	}
	add(s.ReadOnly, "read-only")
	add(s.AppendOnly, "append-only")
	add(s.SkipSettings, "without the appliance's settings")
	add(s.MaxBandwidthBytes > 0, "at most "+FormatSize(s.MaxBandwidthBytes)+"/s")
	add(s.VerifyEverySeconds > 0, "verified every "+FormatDuration(time.Duration(s.VerifyEverySeconds)*time.Second))
	return strings.Join(parts, ", ")
}
