package pool

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
)

const groupsDirName = "stowage-groups"

// savedGroup is the copy of a group of clients, which the pool stores without reading it.
type savedGroup struct {
	Group json.RawMessage `json:"group"`
}

func (savedGroup) formatVersion() int { return 1 }

func (p *Pool) groupsDir() string { return filepath.Join(p.info.Path, groupsDirName) }

// SaveGroup stores the copy of a group of clients, or with nil removes it. Calls must not overlap.
func (p *Pool) SaveGroup(id store.ID, group json.RawMessage) error {
	if err := p.ready(); err != nil {
		return err
	}
	record := p.record(p.groupsDir(), id.String()+".json")
	if group == nil {
		return record.remove()
	}
	if err := durable.MkdirAll(p.groupsDir(), 0o700); err != nil {
		return err
	}
	return save(record, savedGroup{group})
}

// LoadGroups returns the copies of groups that can be read, and an error for the others.
func (p *Pool) LoadGroups() (groups []json.RawMessage, err error) {
	entries, err := os.ReadDir(p.groupsDir())
	errs := []error{ignoreMissing(err)}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		saved, err := load[savedGroup](p.record(p.groupsDir(), entry.Name()))
		if errs = append(errs, err); err == nil {
			groups = append(groups, saved.Group)
		}
	}
	return groups, errors.Join(errs...)
}
