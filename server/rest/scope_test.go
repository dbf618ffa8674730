package rest_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/require"
)

// refusedToScopes lists the operations that a scoped token may not call, whatever its role.
var refusedToScopes = strings.Fields(`
	Checkup Recover Pool AddPool UpdatePool RemovePool DrainPool MoveVolume ImportVolume
	Tokens CreateToken RevokeToken
	Receivers Receiver AddReceiver TestReceiver RemoveReceiver
	Peers Peer SetPeer RemovePeer SetReplicationRule DeleteReplicationRule
	Replications Replication CreateReplication SyncReplication DeleteReplication Promote
	ExchangeReplicaStates OfferReplica BeginTransfer SendTransferPart CommitTransfer
	Groups Group CreateGroup UpdateGroup DeleteGroup
	Users User CreateUser UpdateUser DeleteUser
	CreateSchedule UpdateSchedule RunSchedule DeleteSchedule
	BackupTarget AddBackupTarget UpdateBackupTarget RemoveBackupTarget VerifyBackups RestoreAllBackups RestoreSettings
`)

// probe is one call of an operation that scoped tokens may use. The placeholders are those of [servertest.Team].
type probe struct {
	operation, call string
	own             int // The status for the caller's own objects.
}

// probes are made in this order. With another team's objects, each must be answered as if those did not exist.
var probes = []probe{
	{"Info", "GET /info", 200},
	{"Pools", "GET /pools", 200},
	{"Schedules", "GET /schedules", 200},
	{"Schedule", "GET /schedules/nightly", 200},
	{"Events", "GET /events", 200},
	{"Events", "GET /events?volume={volume}", 200},
	{"Events", "GET /events?volume={trashed}", 200},
	{"Connections", "GET /connections", 200},
	{"Connections", "GET /connections?volume={volume}", 200},
	{"Access", "GET /access?client=198.51.100.7", 200},
	{"Access", "GET /access?client=node:{node}", 200},
	{"Jobs", "GET /jobs", 200},
	{"Jobs", "GET /jobs?volume={volume}", 200},
	{"Job", "GET /jobs/{job}", 200},
	{"CancelJob", "POST /jobs/{job}/cancel", 409},
	{"Volumes", "GET /volumes", 200},
	{"Volumes", "GET /volumes?deleted=true", 200},
	{"Volumes", "GET /volumes?search={volume}", 200},
	{"Volume", "GET /volumes/{volume}?secrets=true", 200},
	{"Snapshots", "GET /snapshots", 200},
	{"Snapshots", "GET /snapshots?volume={volume}", 200},
	{"Snapshot", "GET /snapshots/{snapshot}", 200},
	{"Snapshot", "GET /snapshots/{orphan}", 200},
	{"SnapshotGroup", "GET /snapshot-groups/{group}", 200},
	{"Nodes", "GET /nodes", 200},
	{"RegisterNode", `PUT /nodes/spare {"addresses":["192.0.2.99"]}`, 200},
	{"PublishedVolume", "GET /nodes/{node}/volumes/{volume}", 200},
	{"SetContent", `PUT /nodes/{node}/volumes/{volume}/content {"content":"written"}`, 200},
	{"UpdateVolume", `PATCH /volumes/{volume} {"set_labels":{"tier":"gold"}}`, 200},
	{"RotatePassword", "POST /volumes/{volume}/rotate-password", 200},
	{"ClearFault", "POST /volumes/{volume}/clear-fault", 200},
	{"Allow", `PUT /volumes/{volume}/grants {"who":"203.0.113.1"}`, 200},
	{"Allow", `PUT /volumes/ours-db/grants {"who":"node:{node}"}`, 200},
	{"Deny", "DELETE /volumes/{volume}/grants?who=node:{node}", 200},
	{"RemoveNode", "DELETE /nodes/{node}", 204},
	{"CreateVolume", `POST /volumes {"name":"a","from":"{volume}"}`, 201},
	{"CreateVolume", `POST /volumes {"name":"b","from":"{snapshot}"}`, 201},
	{"CreateVolume", `POST /volumes {"name":"c","from":"{orphan}","pool":"default"}`, 201},
	{"CreateSnapshot", `POST /snapshots {"volume":"{volume}","name":"one"}`, 201},
	{"CreateSnapshotGroup", `POST /snapshot-groups {"snapshots":[{"volume":"{volume}","name":"two"}]}`, 201},
	{"ExportVolume", "GET /volumes/{volume}/export?sparse=true", 200},
	{"ExportVolume", "GET /volumes/{volume}/export?sparse=true&snapshot=one", 200},
	{"UploadVolume", "POST /uploads", 422}, // The tests of server/transfer upload with a scoped token.
	{"HoldSnapshot", "POST /snapshots/{snapshot}/hold", 200},
	{"ReleaseSnapshot", "POST /snapshots/{snapshot}/release", 200},
	{"RestoreSnapshot", "POST /snapshots/{snapshot}/restore", 200},
	{"RenameVolume", `POST /volumes/{volume}/rename {"name":"ours-new"}`, 200},
	{"DeleteSnapshot", "DELETE /snapshots/{orphan}", 204},
	{"DeleteSnapshotGroup", "DELETE /snapshot-groups/{group}", 204},
	{"UndeleteVolume", "POST /volumes/{trashed}/undelete", 200},
	{"DeleteVolume", "DELETE /volumes/{trashed}", 204},
	{"PurgeVolume", "POST /volumes/{trashed}/purge", 204},
}

var backupProbes = []probe{
	{"BackupTargets", "GET /backup-targets", 200},
	{"Backups", "GET /backups", 200},
	{"Backups", "GET /backups?volume={volume}", 200},
	{"Backup", "GET /backups/{backup}", 200},
	{"ReadBackupFile", "GET /backups/{backup}/file?path=x", 409}, // A disk has no files.
	{"RestoreBackup", `POST /backups/restore {"backup":"{backup}","as":"back"}`, 201},
	{"DeleteBackup", "DELETE /backups/{backup}", 202},
	{"CreateBackup", `POST /backups {"sources":["{volume}"],"target":"usb"}`, 202},
}

func TestAScopedTokenOnEveryRoute(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	ours, theirs := a.NewTeam("ours", "192.0.2.1"), a.NewTeam("theirs", "192.0.2.2")
	must(a.Client.CreateSchedule(t.Context(), api.CreateSchedule{Name: "nightly", Paused: true,
		ScheduleSettings: api.ScheduleSettings{
			Every: "1d", Volumes: []string{"ours-db", "theirs-db"}, Selectors: []string{"team=theirs"},
		}}))
	placeholder := regexp.MustCompile(`\{\w+\}`)
	for route, op := range fetchDocument(t, a).operations() {
		isProbed := slices.ContainsFunc(slices.Concat(probes, backupProbes),
			func(p probe) bool { return p.operation == op.OperationID })
		if slices.Contains(refusedToScopes, op.OperationID) {
			got := send(t, a, ours.Token, underPrefix(placeholder.ReplaceAllString(route, "x")))
			if got.status != http.StatusForbidden || !strings.Contains(got.problem.Detail, "is scoped to team=ours") {
				t.Errorf("%s is not refused: %d %s", route, got.status, got.body)
			}
		} else if !isProbed {
			t.Errorf("this test does not know how %s (%s) is scoped; add it to refusedToScopes or to probes",
				op.OperationID, route)
		}
	}
	metrics := send(t, a, ours.Token, "GET /metrics").body
	require.Contains(t, metrics, `stowage_volume_size_bytes{volume="ours-db"}`)
	require.True(t, theirs.Leak(metrics) == "" && !strings.Contains(metrics, "stowage_pool_"), "metrics: %s", metrics)
	runProbes(t, a, ours, theirs, probes)
}

func TestAScopedTokenOnEveryRouteOfBackups(t *testing.T) {
	t.Parallel()
	a, repository := servertest.Start(t, "--restic", restictest.Newer(t)), restictest.Init(t)
	must(a.Client.AddBackupTarget(t.Context(), api.AddBackupTarget{
		Name: "usb", Repository: repository, Password: restictest.Password,
		BackupTargetSettings: api.BackupTargetSettings{SkipSettings: true},
	}))
	ours, theirs := a.NewTeam("ours", "192.0.2.1"), a.NewTeam("theirs", "192.0.2.2")
	ours.BackUp("usb")
	theirs.BackUp("usb")
	require.True(t, !strings.Contains(send(t, a, ours.Token, underPrefix("GET /backup-targets")).body, repository),
		"a scoped token sees the repository's address")
	_, small := a.NewScopedToken(api.CreateToken{
		Name: "s", Role: api.RoleAdmin, Scope: "team=ours", QuotaBytes: 1 << 20,
	})
	_, err := small.RestoreBackup(t.Context(), api.RestoreBackup{Backup: "ours-db", As: "over"})
	require.Error(t, err, "quota of 1 MiB")
	runProbes(t, a, ours, theirs, backupProbes)

	// A backup goes with its volume to another scope, though it holds the old label.
	relabel := func(team string) {
		must(a.Client.UpdateVolume(t.Context(), "theirs-db", api.UpdateVolume{SetLabels: labels{"team": team}}))
	}
	relabel("ours")
	handed := must(ours.Client.RestoreBackup(t.Context(), api.RestoreBackup{Backup: "theirs-db", As: "handed"}))
	require.Equal(t, "ours", must(ours.Client.WaitForVolume(t.Context(), handed, nil)).Labels["team"])
	relabel("theirs")

	// A backup keeps its owner after its volume is gone.
	must(theirs.Client.Deny(t.Context(), "theirs-db", "node:theirs-node"))
	must(0, theirs.Client.DeleteVolume(t.Context(), "theirs-db"))
	must(0, theirs.Client.PurgeVolume(t.Context(), "theirs-db"))
	require.Equal(t, 1, len(must(theirs.Client.Backups(t.Context(), api.BackupFilter{})).Items))
	require.Equal(t, "", theirs.Leak(send(t, a, ours.Token, underPrefix("GET /backups")).body))

	// Restic names the repository when it fails.
	must(0, os.Rename(filepath.Join(repository, "config"), filepath.Join(repository, "away")))
	request := api.CreateBackup{Sources: []string{"ours-db"}, Target: "usb"}
	started := must(ours.Client.CreateBackup(t.Context(), request))
	_, err = a.Client.WaitForJob(t.Context(), started.Job, nil)
	require.Error(t, err, repository)
	for _, call := range []string{"GET /jobs", "GET /jobs/" + started.Job.ID, "GET /events", "GET /volumes"} {
		body := send(t, a, ours.Token, underPrefix(call)).body
		require.True(t, !strings.Contains(body, repository), "%s names the repository: %s", call, body)
	}
}

func underPrefix(call string) string { return strings.Replace(call, " ", " "+api.Prefix, 1) }

func runProbes(t *testing.T, a *servertest.Appliance, ours, theirs *servertest.Team, probes []probe) {
	before := theirs.State()
	for _, p := range probes {
		call := underPrefix(p.call)
		for _, real := range []map[string]string{theirs.Names, theirs.IDs} {
			if servertest.Fill(call, real) == call {
				continue
			}
			// The same call about objects that do not exist must get the same answer.
			absent, toReal := map[string]string{}, []string{"nobody", "theirs"}
			for placeholder, value := range real {
				if absent[placeholder] = strings.ReplaceAll(value, "theirs", "nobody"); api.IsID(value) {
					absent[placeholder] = "0000" + value[4:20] + "0000"
					toReal = append(toReal, absent[placeholder], value)
				}
			}
			got := send(t, a, ours.Token, servertest.Fill(call, real))
			want := send(t, a, ours.Token, servertest.Fill(call, absent))
			if got.status != want.status || got.body != strings.NewReplacer(toReal...).Replace(want.body) {
				t.Errorf("%s: %d %s\nwithout such an object: %d %s", servertest.Fill(call, real), got.status, got.body,
					want.status, want.body)
			}
		}
		got := send(t, a, ours.Token, servertest.Fill(call, ours.IDs))
		if leak := theirs.Leak(got.body); got.status != p.own || leak != "" {
			t.Errorf("%s with its own objects: %d, want %d; leaked %q: %s", p.call, got.status, p.own, leak, got.body)
		}
		if strings.Contains(got.body, `"items":[]`) && p.operation != "Connections" {
			t.Errorf("%s lists nothing, so it proves nothing", p.call)
		}
		for _, job := range must(ours.Client.Jobs(t.Context(), api.JobFilter{Active: true})).Items {
			must(ours.Client.WaitForJob(t.Context(), job, nil))
		}
	}
	require.Equal(t, before, theirs.State())
}
