package volumes

import (
	"context"
	"fmt"
	"slices"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// Audit says how a pool is set up, and where its contents and the inventory differ.
type Audit struct {
	Findings []pool.Finding
	Unknown  []string // Whole volumes and snapshots that the inventory lacks.
	Missing  []string // A sentence for each record whose data or manifest is absent or damaged.
	Strays   []string // A sentence for each other thing that cannot be served.
}

// Audit reads every manifest of a pool. It changes nothing.
func (m *Manager) Audit(ctx context.Context, ref string) (Audit, error) {
	s, problem := m.findSite(ref)
	if problem != nil {
		return Audit{}, problem
	}
	done := make(chan Audit, 1)
	err := m.run(ctx, s.scanning, s.subject(), func(context.Context) error {
		p, err := m.online(s)
		if err != nil {
			return err
		}
		audit, err := m.audit(s, p)
		done <- audit
		return err
	})
	if err != nil {
		return Audit{}, err
	}
	return <-done, nil
}

func (m *Manager) audit(s *site, p *pool.Pool) (Audit, error) {
	s.surveying.Lock()
	defer s.surveying.Unlock()
	expected := m.wholeOn(s)
	contents, err := p.Scan()
	if err != nil {
		return Audit{}, err
	}
	audit := Audit{Findings: p.Info().Findings}
	m.mu.RLock()
	defer m.mu.RUnlock()
	see := func(id store.ID, name string) {
		delete(expected, id)
		if m.siteOfLocked(id) != s {
			audit.Unknown = append(audit.Unknown, fmt.Sprintf("%.63q (%s)", name, id))
		}
	}
	for _, manifest := range contents.Volumes {
		see(manifest.ID, manifest.Name)
	}
	for _, manifest := range contents.Snapshots {
		see(manifest.ID, manifest.Name)
	}
	for _, problem := range contents.Problems {
		_, wasWhole := expected[problem.ID]
		delete(expected, problem.ID)
		if title, whole := m.wholeLocked(problem.ID); wasWhole && whole {
			audit.Missing = append(audit.Missing, fmt.Sprintf("%s: %v", title, problem.Err))
		} else if m.siteOfLocked(problem.ID) != s {
			audit.Strays = append(audit.Strays, problem.Err.Error())
		}
	}
	for id := range expected {
		if title, whole := m.wholeLocked(id); whole {
			audit.Missing = append(audit.Missing, title+": its folder is missing")
		}
	}
	return audit, nil
}

// surveySite is a cheap audit, by the names of the folders alone, that reports what it finds.
func (m *Manager) surveySite(s *site, p *pool.Pool) {
	s.surveying.Lock()
	defer s.surveying.Unlock()
	expected := m.wholeOn(s)
	listing, err := p.List()
	if err != nil {
		_ = m.explain(s.life, s.subject(), err) // For its event.
		return
	}
	var unknown, lost, findings []string
	m.mu.Lock()
	for _, id := range slices.Concat(listing.Volumes, listing.Snapshots) {
		delete(expected, id)
		if m.siteOfLocked(id) != s {
			unknown = append(unknown, id.String())
		}
	}
	for id := range expected {
		if _, whole := m.wholeLocked(id); whole {
			lost = append(lost, id.String())
		}
	}
	report := func(names []string, format string) {
		if len(names) > 0 {
			findings = append(findings, fmt.Sprintf(format, someOf(names)))
		}
	}
	report(unknown, "holds volumes or snapshots that the inventory does not know (%s); `stowage recover` brings them back")
	report(lost, "lacks the folders of volumes or snapshots (%s); put them back, or delete the records")
	report(listing.Strays, "holds files that are not Stowage's (%s); move them elsewhere")
	before := s.survey
	s.survey = findings
	m.mu.Unlock()
	for _, finding := range findings {
		if !slices.Contains(before, finding) {
			m.warn(s.life, s.subject(), "pool.mismatch", "%s", finding)
		}
	}
}

// wholeOn returns the volumes and snapshots that must lie on a pool now. One that is missing afterwards
// is lost only if it is still recorded as whole then.
func (m *Manager) wholeOn(s *site) set[store.ID] {
	whole := set[store.ID]{}
	m.mu.RLock()
	defer m.mu.RUnlock()
	for v := range s.volumes {
		whole.put(v.id, isWhole(v.record.Load().state))
	}
	for snap := range s.snapshots {
		whole.put(snap.id, isWhole(snap.record.Load().state))
	}
	return whole
}

func (m *Manager) wholeLocked(id store.ID) (title string, whole bool) {
	if v := m.volumes[id]; v != nil {
		return v.subject().title, isWhole(v.record.Load().state)
	}
	if snap := m.snapshots[id]; snap != nil {
		return snap.subject().title, isWhole(snap.record.Load().state)
	}
	return "", false
}

// siteOfLocked returns where the inventory has a volume or a snapshot, or nil.
func (m *Manager) siteOfLocked(id store.ID) *site {
	if v := m.volumes[id]; v != nil {
		return v.site
	}
	if snap := m.snapshots[id]; snap != nil {
		return snap.site
	}
	return nil
}

// someOf names the first few, and counts the rest.
func someOf(names []string) string {
	const few = 3
	slices.Sort(names)
	text := fmt.Sprintf("%q", names[0])
	for _, name := range names[1:min(few, len(names))] {
		text += fmt.Sprintf(", %q", name)
	}
	if more := len(names) - few; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
