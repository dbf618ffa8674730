package nodes

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
)

// surroundings stands in for the inventory, the volumes and the event log.
type surroundings struct {
	writeErr        error
	writes, changes int
	granted         []string
}

func (s *surroundings) Save(inventory.Records) error            { s.writes++; return s.writeErr }
func (s *surroundings) Delete(inventory.Records) error          { s.writes++; return s.writeErr }
func (s *surroundings) NodeChanged(context.Context, string)     { s.changes++ }
func (s *surroundings) Record(context.Context, api.Event)       {}
func (s *surroundings) Replace(string, inventory.Records) error { return nil }

func (s *surroundings) WithGrantsFrozen(_ string, do func([]string) error) error {
	return do(s.granted)
}

func newRegistry() (*Registry, *surroundings) {
	s := &surroundings{}
	return NewRegistry(Config{Inventory: s, Volumes: s, Report: report.New(s, time.Now), Now: time.Now}, nil), s
}

func register(r *Registry, name string, addresses ...string) api.Code {
	_, err := r.Register(context.Background(), name, api.RegisterNode{Addresses: addresses})
	return api.CodeOf(err)
}

func TestOnlyAChangeIsWrittenAndOnlyAWrittenChangeHolds(t *testing.T) {
	r, s := newRegistry()
	register(r, "One", "192.0.2.12", "192.0.2.11")
	register(r, "one", "::ffff:192.0.2.11", " 192.0.2.12")
	s.writeErr = inventory.ErrFull
	code := register(r, "one", "192.0.2.13")
	if node, _ := r.Lookup("one"); code != api.CodeNoSpace || len(node.Addresses) != 2 || s.writes != 2 ||
		s.changes != 1 {
		t.Fatalf("got %s and %v, after %+v", code, node, s)
	}
}

func TestAnAddressIsFreeOnlyOnceItsNodeHasNoGrantAndIsRemoved(t *testing.T) {
	r, s := newRegistry()
	register(r, "one", "192.0.2.11")
	s.granted = []string{"db"}
	if api.CodeOf(r.Remove(t.Context(), "one")) != api.CodeInUse ||
		register(r, "two", "192.0.2.11") != api.CodeAlreadyExists {
		t.Fatal("the address was given away")
	}
	s.granted = nil
	if r.Remove(t.Context(), "one") != nil || register(r, "two", "192.0.2.11") != "" {
		t.Fatal("the address was not freed")
	}
}

func TestAnImportIsValidatedAndIsAllOrNothing(t *testing.T) {
	r, _ := newRegistry()
	addresses := []netip.Addr{netip.MustParseAddr("192.0.2.11")}
	for _, outcome := range []error{errors.New("the inventory is full"), nil} {
		_ = r.Import(func(found *Import) error {
			if found.Add(Identity{Name: "one", Addresses: addresses}) != nil ||
				found.Add(Identity{Name: "twin", Addresses: addresses}) == nil ||
				found.Add(Identity{Name: "odd", Addresses: []netip.Addr{{}}}) == nil || len(found.Rows()) != 1 {
				t.Errorf("it imported %v", found.Rows())
			}
			return outcome
		})
		if _, known := r.Lookup("one"); known != (outcome == nil) {
			t.Errorf("after %v, the node is known: %v", outcome, known)
		}
	}
}
