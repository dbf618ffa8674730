package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/durable"
)

const maxRecordBytes = 4 << 20

// Record is a small private file that is replaced atomically. Saves of one record must not overlap.
type Record struct {
	dir  *directory
	path string
}

// Load returns the data that was last saved, or nil if the record does not exist.
func (r Record) Load() ([]byte, error) {
	if err := r.dir.guard.Err(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(r.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	defer file.Close()
	return readRecord(file)
}

func readRecord(file *os.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxRecordBytes+1))
	if len(data) > maxRecordBytes {
		return nil, errorf(ErrDamaged, "%s is larger than %d bytes", file.Name(), maxRecordBytes)
	}
	return data, err
}

// Save replaces the record atomically and durably. It works on a full pool.
func (r Record) Save(data []byte) error {
	if len(data) > maxRecordBytes {
		return errorf(ErrUnsuitable, "%s would be larger than %d bytes", r.path, maxRecordBytes)
	}
	dir, name := filepath.Split(r.path)
	if err := r.dir.guard.step("write " + name); err != nil {
		return err
	}
	if err := r.dir.reserve.Retry(func() error { return writeSynced(r.path+".new", data) }); err != nil {
		return err
	}
	return r.dir.rename(dir, name+".new", name)
}

// remove durably deletes the record, if it exists.
func (r Record) remove() error {
	if err := r.dir.guard.step("remove " + filepath.Base(r.path)); err != nil {
		return err
	}
	if err := r.dir.reserve.Retry(func() error { return os.Remove(r.path) }); err != nil {
		return ignoreMissing(err)
	}
	return durable.SyncDir(filepath.Dir(r.path))
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, privateMode)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// document is the content of one kind of JSON file in a pool.
type document interface {
	// formatVersion returns the version that this release writes. It reads that one and all earlier ones. Raise it
	// when an older release must not ignore a new field, or drop it by rewriting the file.
	formatVersion() int
}

// versioned is the envelope in which every document is stored.
type versioned[T any] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

func encode[T document](content T) ([]byte, error) {
	data, err := json.MarshalIndent(versioned[T]{content.formatVersion(), content}, "", "  ")
	return append(data, '\n'), err
}

// decode parses a document. It checks the version first, because the content of a newer one may have any shape.
func decode[T document](path string, data []byte) (T, error) {
	var outer versioned[json.RawMessage]
	var content T
	err := json.Unmarshal(data, &outer)
	switch {
	case err != nil:
	case outer.Version > content.formatVersion():
		return content, errorf(ErrNewer, "%s has format %d, and this release reads up to %d; upgrade Stowage",
			path, outer.Version, content.formatVersion())
	case outer.Version < 1:
		err = errors.New("it has no version")
	default:
		err = json.Unmarshal(outer.Content, &content)
	}
	if err != nil {
		return content, errorf(ErrDamaged, "%s is damaged: %w", path, err)
	}
	return content, nil
}

func save[T document](r Record, content T) error {
	data, err := encode(content)
	if err != nil {
		return err
	}
	return r.Save(data)
}

// load reads a document. If the record does not exist, the error is fs.ErrNotExist.
func load[T document](r Record) (T, error) {
	data, err := r.Load()
	if err == nil && data == nil {
		err = fmt.Errorf("%s: %w", r.path, os.ErrNotExist)
	}
	if err != nil {
		return *new(T), err
	}
	return decode[T](r.path, data)
}
