package powercut

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"stowage.dev/stowage/test/nfs3client"
)

const (
	maxNames       = 12
	maxFileSectors = 256
	// Files are truncated to whole pages, because a filesystem zeroes the rest of a page before it records the new
	// size.
	pageSectors = 8
)

// nfsClient holds the operations that both versions of NFS offer.
type nfsClient interface {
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

// files is a client of a file volume. It creates directories only in the volume's root.
type files struct {
	nfsClient
	protocol string
	root     []byte
	dial     func(name string) (nfsClient, error) // Opens one more connection to the server.
	writers  []nfsClient                          // The connections that carry a batch of writes, one write each.
	verifier uint64                               // The first write verifier that this connection has seen.
}

func (f *files) detach() {
	for _, c := range append(f.writers, f.nfsClient) {
		c.Disconnect()
	}
}

// readAfterCut sends a COMMIT. A client resends its unstable writes only if the write verifier has changed.
func (f *files) readAfterCut(t *tenant, s *observation) error {
	if err := f.read(s); err != nil {
		return err
	}
	for _, file := range s.data {
		if !file.isDir {
			before := t.verifier
			verifier, err := f.Commit(file.handle)
			s.lossReported = verifier != before
			return f.checkVerifier(t, verifier, err)
		}
	}
	return nil
}

// writeBatch sends each write on a connection of its own, because the test's NFS clients make one call at a time.
func (f *files) writeBatch(t *tenant, handle []byte, writes []batchWrite, acknowledge func(batchWrite)) error {
	for len(f.writers) < len(writes) {
		writer, err := f.dial(fmt.Sprint(t.volume.ID, "-", t.number()))
		if err != nil {
			return err
		}
		f.writers = append(f.writers, writer)
	}
	var all sync.WaitGroup
	verifiers, failures := make([]uint64, len(writes)), make([]error, len(writes))
	for i, w := range writes {
		all.Go(func() {
			verifiers[i], failures[i] = f.writers[i].Write(handle, uint64(w.first)*sectorBytes, w.data, w.stable)
		})
	}
	all.Wait()
	for i, w := range writes {
		if failures[i] = f.checkVerifier(t, verifiers[i], failures[i]); failures[i] == nil {
			acknowledge(w)
		}
	}
	return errors.Join(failures...)
}

// read tries the old handles before any lookup has brought their files into the kernel's cache.
func (f *files) read(s *observation) error {
	refused := map[string]error{}
	for _, handle := range s.oldHandles {
		_, refused[string(handle)] = f.Stat(handle)
	}
	s.data = found{}
	if err := f.walk(s.data, rootPath, f.root); err != nil {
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
		into[name] = foundFile{mode: attr.Mode, handle: handle, writeIDs: writeIDsIn(data)}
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

// checkVerifier requires the write verifier of a successful call to be the connection's first.
func (f *files) checkVerifier(t *tenant, verifier uint64, err error) error {
	if err == nil && f.verifier == 0 {
		f.verifier, t.verifier = verifier, verifier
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
	newName := path.Join(pick(t, dirs), fmt.Sprint("n", t.number()))
	if len(regular) == 0 {
		return f.make(t, "create", newName, file{mode: 0o644}, f.Create)
	}
	name := pick(t, regular)
	switch choice := t.random.IntN(24); {
	case choice < 12:
		return f.changeFile(t, name)
	case choice < 14 || len(names) >= maxNames:
		return f.remove(t, name)
	case choice < 16:
		return f.make(t, "create", newName, file{mode: 0o644}, f.Create)
	case choice < 18:
		next := t.next()
		next.data.names[newName] = data.names[name]
		return t.do(f.protocol+" link", next, func() error {
			return f.Link(data.at(name).handle, data.parentHandle(newName), path.Base(newName))
		})
	case choice < 20:
		return f.rename(t, name, newName)
	case choice < 22:
		if victim := pick(t, regular); data.names[victim] != data.names[name] {
			return f.rename(t, name, victim)
		}
		return f.rename(t, name, newName)
	}
	dir := pick(t, dirs)
	switch {
	case dir == rootPath:
		return f.make(t, "mkdir", path.Base(newName), file{isDir: true, mode: 0o755}, f.Mkdir)
	case slices.ContainsFunc(names, func(name string) bool { return path.Dir(name) == dir }):
		return f.rename(t, dir, path.Base(newName))
	}
	return f.remove(t, dir)
}

func (f *files) changeFile(t *tenant, name string) error {
	next, was := t.next(), t.state.data.at(name)
	switch choice := t.random.IntN(14); {
	case choice >= 12:
		return t.writeBatch(f.protocol+" batch of writes", name, maxFileSectors,
			func(writes []batchWrite, acknowledge func(batchWrite)) error {
				return f.writeBatch(t, was.handle, writes, acknowledge)
			})
	case choice < 7:
		count, stable := 1+t.random.IntN(64), choice < 3
		first, kind := t.random.IntN(maxFileSectors-count), " unstable write"
		if stable {
			kind = " stable write"
		}
		return t.write(f.protocol+kind, name, first, count, stable, func(data []byte) error {
			verifier, err := f.Write(was.handle, uint64(first)*sectorBytes, data, stable)
			return f.checkVerifier(t, verifier, err)
		})
	case choice < 10:
		return t.flush(f.protocol+" commit", name, func() error {
			verifier, err := f.Commit(was.handle)
			return f.checkVerifier(t, verifier, err)
		})
	case choice < 11:
		length := pageSectors * t.random.IntN(maxFileSectors/pageSectors)
		next.data.put(name, was.resized(length))
		return t.do(f.protocol+" truncate", next, func() error {
			return f.Truncate(was.handle, uint64(length)*sectorBytes)
		})
	}
	was.mode = 0o600 | t.random.Uint32N(0o100)
	next.data.put(name, was)
	return t.do(f.protocol+" chmod", next, func() error { return f.Chmod(was.handle, was.mode) })
}

func (f *files) make(
	t *tenant, kind, name string, made file, call func(dir []byte, name string) ([]byte, error),
) error {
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
