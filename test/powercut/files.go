package powercut

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"stowage.dev/stowage/test/nfs3client"
)

const (
	maxNames       = 12
	maxFileSectors = 256
	// Files are cut at whole pages: a filesystem zeroes the rest of one before it records the new size.
	pageSectors = 8
)

// share is what both versions of NFS offer.
type share interface {
	Stat(file []byte) (nfs3client.Attr, error)
	Lookup(dir []byte, name string) ([]byte, error)
	List(dir []byte) ([]string, error)
	Read(file []byte, offset uint64, count uint32) ([]byte, error)
	Write(file []byte, offset uint64, data []byte, stable bool) (verifier uint64, err error)
	Commit(file []byte) (verifier uint64, err error)
	Create(dir []byte, name string) ([]byte, error)
	Mkdir(dir []byte, name string) ([]byte, error)
	Link(file, dir []byte, name string) error
	Rename(fromDir []byte, from string, toDir []byte, to string) error
	Remove(dir []byte, name string) error
	Rmdir(dir []byte, name string) error
	Chmod(file []byte, mode uint32) error
	Truncate(file []byte, size uint64) error
	Disconnect()
}

// files is a client of a file volume. Directories lie only in the top one.
type files struct {
	share
	protocol string
	root     []byte
	verifier uint64 // The first that was seen.
}

func (f *files) detach() { f.Disconnect() }

// read tries the old handles before any lookup has brought their files into the kernel's cache.
func (f *files) read(s *sighting) error {
	refused := map[string]error{}
	for _, handle := range s.oldHandles {
		_, refused[string(handle)] = f.Stat(handle)
	}
	s.data = found{}
	if err := f.walk(s.data, top, f.root); err != nil {
		return err
	}
	for name, file := range s.data {
		if err := refused[string(file.handle)]; err != nil {
			return fmt.Errorf("the old handle of %s: %w", name, err)
		}
	}
	return nil
}

func (f *files) walk(into found, name string, handle []byte) error {
	attr, err := f.Stat(handle)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if !attr.IsDir {
		data, err := f.Read(handle, 0, 2*maxFileSectors*sectorBytes)
		into[name] = foundFile{mode: attr.Mode, handle: handle, stamps: stampsIn(data)}
		return err
	}
	into[name] = foundFile{isDir: true, mode: attr.Mode, handle: handle}
	children, err := f.List(handle)
	if err != nil {
		return err
	}
	for _, child := range children {
		childHandle, err := f.Lookup(handle, child)
		if err == nil {
			err = f.walk(into, path.Join(name, child), childHandle)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *files) sameVerifier(verifier uint64, err error) error {
	if err == nil && f.verifier == 0 {
		f.verifier = verifier
	}
	if err == nil && verifier != f.verifier {
		return errors.New("the write verifier has changed")
	}
	return err
}

func (f *files) change(t *tenant) error {
	data := t.state.data
	names := slices.Sorted(maps.Keys(data.names))
	regular := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return data.at(name).isDir })
	dirs := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !data.at(name).isDir })
	fresh := path.Join(pick(t, dirs), fmt.Sprint("n", t.number()))
	if len(regular) == 0 {
		return f.make(t, "create", fresh, file{mode: 0o644}, f.Create)
	}
	name := pick(t, regular)
	switch choice := t.random.IntN(24); {
	case choice < 12:
		return f.changeFile(t, name)
	case choice < 14 || len(names) >= maxNames:
		return f.remove(t, name)
	case choice < 16:
		return f.make(t, "create", fresh, file{mode: 0o644}, f.Create)
	case choice < 18:
		next := t.next()
		next.data.names[fresh] = data.names[name]
		return t.do(f.protocol+" link", next, func() error { return f.Link(data.at(name).handle, data.parentHandle(fresh), path.Base(fresh)) })
	case choice < 20:
		return f.rename(t, name, fresh)
	case choice < 22:
		if victim := pick(t, regular); data.names[victim] != data.names[name] {
			return f.rename(t, name, victim)
		}
		return f.rename(t, name, fresh)
	}
	dir := pick(t, dirs)
	switch {
	case dir == top:
		return f.make(t, "mkdir", path.Base(fresh), file{isDir: true, mode: 0o755}, f.Mkdir)
	case slices.ContainsFunc(names, func(name string) bool { return path.Dir(name) == dir }):
		return f.rename(t, dir, path.Base(fresh))
	}
	return f.remove(t, dir)
}

func (f *files) changeFile(t *tenant, name string) error {
	next, was := t.next(), t.state.data.at(name)
	switch choice := t.random.IntN(12); {
	case choice < 7:
		count, stable := 1+t.random.IntN(64), choice < 3
		first, kind := t.random.IntN(maxFileSectors-count), " unstable write"
		if stable {
			kind = " stable write"
		}
		return t.write(f.protocol+kind, name, first, count, stable, func(data []byte) error {
			return f.sameVerifier(f.Write(was.handle, uint64(first)*sectorBytes, data, stable))
		})
	case choice < 10:
		return t.flush(f.protocol+" commit", name, func() error { return f.sameVerifier(f.Commit(was.handle)) })
	case choice < 11:
		length := pageSectors * t.random.IntN(maxFileSectors/pageSectors)
		next.data.put(name, was.resized(length))
		return t.do(f.protocol+" truncate", next, func() error { return f.Truncate(was.handle, uint64(length)*sectorBytes) })
	}
	was.mode = 0o600 | t.random.Uint32N(0o100)
	next.data.put(name, was)
	return t.do(f.protocol+" chmod", next, func() error { return f.Chmod(was.handle, was.mode) })
}

func (f *files) make(t *tenant, kind, name string, made file, call func(dir []byte, name string) ([]byte, error)) error {
	next := t.next()
	next.data.names[name] = t.number()
	next.data.put(name, made)
	return t.do(f.protocol+" "+kind, next, func() (err error) {
		made.handle, err = call(next.data.parentHandle(name), path.Base(name))
		next.data.put(name, made)
		return err
	})
}

func (f *files) remove(t *tenant, name string) error {
	next, call := t.next(), f.Remove
	if next.data.at(name).isDir {
		call = f.Rmdir
	}
	delete(next.data.names, name)
	return t.do(f.protocol+" remove", next, func() error { return call(next.data.parentHandle(name), path.Base(name)) })
}

func (f *files) rename(t *tenant, from, to string) error {
	next, data := t.next(), t.state.data
	for name, key := range data.names {
		if name == from || path.Dir(name) == from {
			delete(next.data.names, name)
			next.data.names[to+strings.TrimPrefix(name, from)] = key
		}
	}
	return t.do(f.protocol+" rename", next, func() error {
		return f.Rename(data.parentHandle(from), path.Base(from), data.parentHandle(to), path.Base(to))
	})
}
