package volumes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
)

// keepWriting attaches to a volume again and again, and writes rising numbers, until stop is called.
// It calls wrote while the request is still in flight.
func (a *appliance) keepWriting(name string, wrote func(n int)) (stop func()) {
	var stopped atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; !stopped.Load(); time.Sleep(time.Millisecond) {
			attachment, err := a.attachAs(name, client, clientIQN)
			if err != nil {
				continue
			}
			for range 10 {
				if pass := attachment.Enter(); pass != nil {
					n++
					if err := storeText(attachment.Data, fmt.Sprintf("%08d", n)); err != nil {
						a.t.Errorf("a request that was admitted failed: %v", err)
					}
					wrote(n)
					pass.Leave()
				}
			}
			attachment.Detach()
		}
	})
	return func() {
		stopped.Store(true)
		writer.Wait()
	}
}

func TestNoWriteFollowsADenyAndASnapshotHoldsAllBeforeIt(t *testing.T) {
	eachType(t, func(t *testing.T, kind api.VolumeType) {
		a := newAppliance(t, lively)
		a.create(request("db", kind))
		var denied atomic.Bool
		var latest atomic.Int64
		defer a.keepWriting("db", func(n int) {
			if latest.Store(int64(n)); denied.Load() {
				t.Error("a write was in flight after the deny had returned")
			}
		})()
		for round := range 10 {
			since := latest.Load()
			await.Until(t, "it writes", func() bool { return latest.Load() > since })
			name, before := fmt.Sprint("copy", round), latest.Load()
			got(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: name}))(t)
			after := latest.Load()
			got(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{SizeBytes: new(int64(3+round) * mib)}))(t)
			got(a.Deny(a.ctx, "db", client))(t)
			denied.Store(true)

			a.awaitCopies()
			a.create(api.CreateVolume{Name: name, From: "db@" + name})
			if n := got(strconv.ParseInt(a.text(name), 10, 64))(t); n < before || n > after+1 {
				t.Fatalf("a snapshot between writes %d and %d holds %d", before, after, n)
			}
			denied.Store(false)
			got(a.Allow(a.ctx, "db", api.Grant{Who: client}))(t)
		}
	})
}

func TestEveryChangeRacesEveryOtherAndLiveIO(t *testing.T) {
	eachType(t, func(t *testing.T, kind api.VolumeType) {
		a := newAppliance(t, lively)
		names := []string{"a", "b"}
		var stops []func()
		for _, name := range names {
			a.create(request(name, kind))
			stops = append(stops, a.keepWriting(name, func(int) {}))
		}
		a.register("one", clientIQN, "192.0.2.21")
		changes := func(name, other, snap string, n int) []func() error {
			return []func() error{
				func() error { return errOf(a.CreateVolume(a.ctx, request(name, kind))) },
				func() error { return errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: name, From: other})) },
				func() error {
					return errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: name, From: other + "@" + snap}))
				},
				func() error { return a.DeleteVolume(a.ctx, name) },
				func() error { return errOf(a.UndeleteVolume(a.ctx, name, api.Undelete{})) },
				func() error { return a.PurgeVolume(a.ctx, name) },
				func() error { return errOf(a.Allow(a.ctx, name, api.Grant{Who: client})) },
				func() error { return errOf(a.Allow(a.ctx, name, api.Grant{Who: "node:one"})) },
				func() error { return errOf(a.Deny(a.ctx, name, client)) },
				func() error {
					return errOf(a.UpdateVolume(a.ctx, name, api.UpdateVolume{SizeBytes: new(int64(2+n) * mib)}))
				},
				func() error { return errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: name, Name: snap})) },
				func() error { return errOf(a.RestoreSnapshot(a.ctx, name+"@"+snap)) },
				func() error { return a.DeleteSnapshot(a.ctx, name+"@"+snap) },
				func() error { return errOf(a.Volumes(a.ctx, api.VolumeFilter{Deleted: n%2 == 0})) },
				func() error {
					return errOf(a.RegisterNode(a.ctx, "one", api.RegisterNode{IQN: clientIQN, Addresses: []string{fmt.Sprint("192.0.2.", 21+n%2)}}))
				},
				func() error {
					recovery, err := a.Recover(a.ctx)
					if len(recovery.Volumes)+len(recovery.Snapshots)+len(recovery.Problems) > 0 {
						t.Errorf("nothing was lost, and yet: %+v", recovery)
					}
					return err
				},
			}
		}
		var callers sync.WaitGroup
		for seed := range uint64(4) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for n := range 150 {
					which := random.IntN(2)
					all := changes(names[which], names[1-which], fmt.Sprint("s", random.IntN(2)), n)
					err := all[random.IntN(len(all))]()
					if code := api.CodeOf(err); err != nil && slices.Contains([]api.Code{"", api.CodeInternal, api.CodeUnavailable, api.CodeInvalid}, code) {
						t.Errorf("got %v (%s)", err, code)
					}
				}
			})
		}
		callers.Wait()
		for _, stop := range stops {
			stop()
		}
		a.quiesce()
		a.requireTidy()
		for _, event := range got(a.Events(a.ctx, api.EventFilter{Severity: api.SeverityWarning}))(t).Items {
			t.Errorf("%s: %s", event.Kind, event.Message)
		}
		before := a.describe()
		a.restart()
		equal(t, strings.Split(a.describe(), "\n"), strings.Split(before, "\n"))
	})
}

func TestTheSameCreateManyTimesAtOnceMakesOneVolume(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	ids := make([]string, 16)
	var calls sync.WaitGroup
	for n := range ids {
		calls.Go(func() {
			v, err := a.CreateVolume(a.ctx, request("db", api.TypeFile))
			ids[n] = fmt.Sprint(v.ID, v.State, err)
		})
	}
	calls.Wait()
	equal(t, slices.Compact(ids), []string{fmt.Sprint(a.await("db").ID, api.StateReady, nil)})
	a.requireTidy()
}
