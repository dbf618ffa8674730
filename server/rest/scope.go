package rest

// scopedRoutes holds the operations that a scoped token may call, by their IDs. All others refuse it.
//
// Add an operation only if all that it reads and changes is confined to the scope in its context: see package scope.
// TestAScopedTokenOnEveryRoute must then be told how to prove that.
var scopedRoutes = []string{
	"Info", "Pools", "Events", "Connections", "Access",
	"Volumes", "CreateVolume", "Volume", "UpdateVolume", "DeleteVolume", "UndeleteVolume", "PurgeVolume",
	"RotatePassword", "ClearFault", "Allow", "Deny", "RenameVolume", "UploadVolume", "ExportVolume",
	"Snapshots", "CreateSnapshot", "Snapshot", "DeleteSnapshot", "RestoreSnapshot", "HoldSnapshot", "ReleaseSnapshot",
	"CreateSnapshotGroup", "SnapshotGroup", "DeleteSnapshotGroup",
	"Jobs", "Job", "CancelJob",
	"Schedules", "Schedule",
	"BackupTargets", "Backups", "CreateBackup", "Backup", "RestoreBackup", "DeleteBackup", "ReadBackupFile",
	"Nodes", "RegisterNode", "RemoveNode", "PublishedVolume", "SetContent",
}
