package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/recovery"
	"stowage.dev/stowage/store/pool"
)

// applianceSetup has one pool with one volume.
type applianceSetup struct {
	Appliance
	pool     api.Pool
	volume   api.Volume
	audit    recovery.Audit
	auditErr error
	stopPort func()
}

func (s *applianceSetup) Pools(context.Context, api.Paging) (api.Page[api.Pool], error) {
	return api.Page[api.Pool]{Items: []api.Pool{s.pool}}, nil
}

func (s *applianceSetup) Volumes(context.Context, api.VolumeFilter) (api.Page[api.Volume], error) {
	return api.Page[api.Volume]{Items: []api.Volume{s.volume}}, nil
}

func (s *applianceSetup) Audit(context.Context, string) (recovery.Audit, error) {
	return s.audit, s.auditErr
}

func TestEachCheckOfAnAppliancePassesAndFails(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Unix(2e9, 0)
	sound := func() *applianceSetup {
		s := &applianceSetup{
			pool: api.Pool{Name: "fast", Default: true, State: api.PoolOnline,
				Space: api.Space{UsedBytes: 79, FreeBytes: 21}},
			volume: api.Volume{Name: "db", Pool: "fast", Type: api.TypeFile, SizeBytes: 10, UsedBytes: 10,
				SizeMethod: api.SizeByCounting},
			audit: recovery.Audit{Findings: []pool.Finding{{Check: pool.CheckSystemDisk},
				{Check: "lustre-root-quota", LosesData: true}}},
		}
		port := Port{Protocol: "nfs", Host: "127.0.0.1"}
		port.Number, s.stopPort = listen(t)
		s.Appliance = Appliance{
			Services: map[string]error{"smb": nil},
			Storage:  s, Root: true, Now: now, Ports: []Port{port, {Protocol: "smb"}},
			Info: api.Info{Host: "storage.example", PublicURL: "https://storage.example:8460"},
			Certificate: &x509.Certificate{NotBefore: now.Add(-day), NotAfter: now.Add(20 * day),
				DNSNames: []string{"storage.example"}},
		}
		return s
	}
	run := func(s *applianceSetup) api.Checkup {
		checkup, err := s.Check(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return checkup
	}
	const ok, warning, failure = api.VerdictOK, api.VerdictWarning, api.VerdictFailure
	tryFlaws(t, sound, run, []flaw[*applianceSetup]{
		{"default-pool", failure, func(s *applianceSetup) { s.pool.Default = false }},
		{"pool-online fast", failure, func(s *applianceSetup) { s.pool.State = api.PoolOffline }},
		{"pool-online fast", failure, func(s *applianceSetup) { s.auditErr = errors.New("it hangs") }},
		{"pool-space fast", warning, func(s *applianceSetup) { s.pool.Space.FreeBytes = 15 }},
		{"pool-space fast", failure, func(s *applianceSetup) { s.pool.Space.FreeBytes = 5 }},
		{"pool-space fast", failure, func(s *applianceSetup) { s.pool.Space.TotalInodes = 100 }},
		{"pool-space fast", failure, func(s *applianceSetup) { s.pool.Space.ShortfallBytes = 1 }},
		{"sizes-hold fast", warning, func(s *applianceSetup) { s.volume.UsedBytes++ }},
		{"sizes-hold fast", warning, func(s *applianceSetup) { s.volume.SizeMethod = api.SizeByMeasure }},
		{"volumes fast", failure, func(s *applianceSetup) { s.volume.Problem = "a sync failed" }},
		{"inventory fast", failure, func(s *applianceSetup) { s.audit.Missing = []string{"db"} }},
		{"inventory fast", failure, func(s *applianceSetup) { s.audit.Unknown = []string{"web"} }},
		{"inventory fast", warning, func(s *applianceSetup) { s.audit.Strays = []string{"notes.txt"} }},
		{"system-disk fast", warning, func(s *applianceSetup) { s.audit.Findings[0].Remedy = "add a pool" }},
		{"lustre-root-quota fast", failure, func(s *applianceSetup) { s.audit.Findings[1].Remedy = "lctl" }},
		{"lustre-root-quota fast", warning, func(s *applianceSetup) {
			s.audit.Findings[1] = pool.Finding{Check: "lustre-root-quota", Inconclusive: true, Remedy: "lctl get_param"}
		}},
		{"service smb", failure, func(s *applianceSetup) { s.Services["smb"] = errors.New("no smbd") }},
		{"data-directory", failure, func(s *applianceSetup) { s.DataDirErr = errors.New("it is frozen") }},
		{"port nfs", failure, func(s *applianceSetup) { s.stopPort() }},
		{"advertised-address", warning, func(s *applianceSetup) { s.Info.Host = "::1" }},
		{"certificate", warning, func(s *applianceSetup) { s.Certificate = nil }},
		{"certificate", ok, func(s *applianceSetup) { s.Certificate, s.Info.PublicURL = nil, "" }},
		{"certificate", warning, func(s *applianceSetup) { s.Now = now.Add(7 * day) }},
		{"certificate", failure, func(s *applianceSetup) { s.Now = now.Add(21 * day) }},
		{"certificate", failure, func(s *applianceSetup) { s.Now = now.Add(-2 * day) }},
		{"certificate", warning, func(s *applianceSetup) { s.Certificate.DNSNames = []string{"other.example"} }},
		{"root", warning, func(s *applianceSetup) { s.Root = false }},
	})
}
