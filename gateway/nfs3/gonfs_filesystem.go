package nfs3

import (
	"context"
	"encoding/hex"
	"io/fs"
	"net"
	"strings"
	"time"

	"github.com/go-git/go-billy/v5"
	nfs "github.com/willscott/go-nfs"
	"github.com/willscott/go-nfs/file"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// callFS is a volume as go-nfs sees it during one call: a billy.Filesystem that acts as that call's caller.
//
// Its paths are made up, so that a rename can't make a handle stale. With H for a handle in hex, "H/." is
// that file and "H/./NAME" is a name in it. The library finds ".." by cutting a path, so "H" is the parent.
type callFS struct {
	*request
	known   []known // What has been looked up since the last change.
	failure error   // The true error of the last step that failed.
}

type known struct {
	path   string
	handle tree.Handle
	attr   tree.Attr
}

// split returns a path's handle, and what follows it.
func split(path string) (handle tree.Handle, rest string) {
	text, rest, _ := strings.Cut(path, "/")
	// Neither step can fail: FromHandle encoded the text, from a handle that readHandle had checked.
	wire, _ := hex.DecodeString(text)
	handle, _, _ = access.ParseHandle(wire)
	return handle, rest
}

// splitName returns the directory and the name of a path that has both.
func splitName(path string) (dir tree.Handle, name string) {
	dir, rest := split(path)
	return dir, strings.TrimPrefix(rest, "./")
}

func (v *callFS) find(path string) (known, error) {
	for _, k := range v.known {
		if k.path == path {
			return k, nil
		}
	}
	k := known{path: path}
	var err error
	switch handle, rest := split(path); rest {
	case "":
		k.handle, k.attr, err = parent(v.tree, v.caller, handle)
	case ".":
		k.handle = handle
		k.attr, err = v.tree.GetAttr(handle)
	default:
		k.handle, k.attr, err = v.tree.Lookup(v.caller, handle, strings.TrimPrefix(rest, "./"))
	}
	if v.recordError(err) == nil {
		v.known = append(v.known, k)
	}
	return k, err
}

func (v *callFS) attrOf(fileID uint64) *tree.Attr {
	for i := range v.known {
		if attr := &v.known[i].attr; attr.FileID == fileID {
			return attr
		}
	}
	return nil
}

func (v *callFS) recordError(err error) error {
	if err != nil {
		v.failure = err
	}
	return err
}

func (v *callFS) changed(err error) error {
	v.known = v.known[:0]
	return v.recordError(err)
}

// made remembers a new file, so that the reply names it even if someone has renamed it since.
func (v *callFS) made(path string, made tree.Made, err error) error {
	if v.changed(err) == nil {
		v.known = append(v.known, known{path, made.Handle, made.Attr})
	}
	return err
}

func (*callFS) Join(elements ...string) string { return strings.Join(elements, "/") }

func (v *callFS) Lstat(path string) (fs.FileInfo, error) {
	k, err := v.find(path)
	if err != nil {
		return nil, err
	}
	return fileInfo{k.attr}, nil
}

// Stat follows no symlink either.
func (v *callFS) Stat(path string) (fs.FileInfo, error) { return v.Lstat(path) }

func (v *callFS) Readlink(path string) (string, error) {
	handle, _ := split(path)
	target, err := v.tree.Readlink(handle)
	return target, v.recordError(err)
}

// MkdirAll makes one directory, or fails if it exists. It takes all the attributes from the call.
func (v *callFS) MkdirAll(path string, _ fs.FileMode) error {
	dir, name := splitName(path)
	made, err := v.tree.Mkdir(v.caller, dir, name, v.attrs)
	return v.made(path, made, err)
}

func (v *callFS) Symlink(target, path string) error {
	dir, name := splitName(path)
	made, err := v.tree.Symlink(v.caller, dir, name, target, v.attrs)
	return v.made(path, made, err)
}

// Remove serves both REMOVE and RMDIR, which the library does not tell apart.
func (v *callFS) Remove(path string) error {
	what := tree.RemoveFile
	if v.call.Proc == procRmdir {
		what = tree.RemoveDirectory
	}
	dir, name := splitName(path)
	_, err := v.tree.Remove(v.caller, dir, name, what)
	return v.changed(err)
}

func (v *callFS) Rename(from, to string) error {
	fromDir, fromName := splitName(from)
	toDir, toName := splitName(to)
	_, _, err := v.tree.Rename(v.caller, fromDir, fromName, toDir, toName)
	return v.changed(err)
}

// The procedures that go-nfs serves use none of these.

func (*callFS) Create(string) (billy.File, error)           { return nil, billy.ErrNotSupported }
func (*callFS) Open(string) (billy.File, error)             { return nil, billy.ErrNotSupported }
func (*callFS) TempFile(string, string) (billy.File, error) { return nil, billy.ErrNotSupported }
func (*callFS) ReadDir(string) ([]fs.FileInfo, error)       { return nil, billy.ErrNotSupported }
func (*callFS) Chroot(string) (billy.Filesystem, error)     { return nil, billy.ErrNotSupported }
func (*callFS) Root() string                                { return "/" }

func (*callFS) OpenFile(string, int, fs.FileMode) (billy.File, error) {
	return nil, billy.ErrNotSupported
}

// fileInfo tells the library which file this is, and whether it is a directory or a symlink.
// [goNFSServer.copyResults] fills in the rest.
type fileInfo struct{ attr tree.Attr }

func (fileInfo) Name() string         { return "" }
func (i fileInfo) Size() int64        { return i.attr.SizeBytes }
func (i fileInfo) ModTime() time.Time { return i.attr.Mtime }
func (i fileInfo) IsDir() bool        { return i.attr.Type == tree.Directory }
func (i fileInfo) Sys() any           { return file.FileInfo{Fileid: i.attr.FileID} }

func (i fileInfo) Mode() fs.FileMode {
	mode := fs.FileMode(i.attr.Mode).Perm()
	switch i.attr.Type {
	case tree.Directory:
		return mode | fs.ModeDir
	case tree.Symlink:
		return mode | fs.ModeSymlink
	}
	return mode
}

// handler is the nfs.Handler of one go-nfs server.
type handler struct{ fs *callFS }

func (h handler) FromHandle(handle []byte) (billy.Filesystem, []string, error) {
	return h.fs, []string{hex.EncodeToString(handle), "."}, nil
}

func (h handler) ToHandle(_ billy.Filesystem, path []string) []byte {
	switch h.fs.call.Proc {
	case procRemove, procRmdir, procRename: // They only want it for InvalidateHandle.
		return nil
	}
	k, err := h.fs.find(h.fs.Join(path...))
	if err != nil {
		return nil
	}
	return h.fs.handleBytes(&k.handle)
}

func (h handler) FSStat(_ context.Context, _ billy.Filesystem, stat *nfs.FSStat) error {
	if _, err := h.fs.tree.GetAttr(h.fs.file); h.fs.recordError(err) != nil {
		return &nfs.NFSStatusError{NFSStatus: nfs.NFSStatusStale}
	}
	space, err := h.fs.tree.Space()
	if h.fs.recordError(err) != nil {
		return &nfs.NFSStatusError{NFSStatus: nfs.NFSStatusIO}
	}
	*stat = nfs.FSStat{
		TotalSize: uint64(space.TotalBytes), FreeSize: uint64(space.FreeBytes), AvailableSize: uint64(space.FreeBytes),
		TotalFiles: uint64(space.TotalInodes), FreeFiles: uint64(space.FreeInodes),
		AvailableFiles: uint64(space.FreeInodes),
	}
	return nil
}

// Change returns nil, so that the library applies no attribute: callFS has applied them when it created the file.
func (handler) Change(billy.Filesystem) billy.Change { return nil }

// InvalidateHandle has nothing to do: a handle lasts as long as its file.
func (handler) InvalidateHandle(billy.Filesystem, []byte) error { return nil }

// HandleLimit is asked only for listings, which the library does not serve.
func (handler) HandleLimit() int { return 0 }

// Mount is never reached: see mountService.
func (h handler) Mount(
	context.Context, net.Conn, nfs.MountRequest,
) (nfs.MountStatus, billy.Filesystem, []nfs.AuthFlavor) {
	return nfs.MountStatusErrNotSupp, h.fs, nil
}
