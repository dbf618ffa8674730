package tree

import (
	"cmp"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/acl"
)

// SupportsACLs reports whether the volume's filesystem stores POSIX ACLs. It does not block.
func (t *Tree) SupportsACLs() bool { return t.supportsACLs }

func probeACLs(fd int) bool {
	_, err := unix.Getxattr(procPath(fd), acl.AccessXattr, nil)
	return !isAny(err, unix.EOPNOTSUPP)
}

// ACLs is a file's attributes with its ACLs.
type ACLs struct {
	Attr    Attr
	Access  acl.ACL // Never empty: a file without an ACL has that of its mode.
	Default acl.ACL // Empty unless the file is a directory that has one.
}

// GetACLs returns a file's ACLs. Like its mode, anyone who has its handle may read them.
func (t *Tree) GetACLs(h Handle) (ACLs, error) {
	if h.isSnapshotList() {
		attr, err := t.GetAttr(h)
		return ACLs{Attr: attr, Access: acl.FromMode(attr.Mode)}, err
	}
	n, err := t.resolveToRead(h)
	if err != nil {
		return ACLs{}, err
	}
	defer n.release()
	var found ACLs
	if found.Attr, err = n.attr(); err != nil {
		return ACLs{}, err
	}
	if found.Access, err = n.accessACL(found.Attr.Mode); err == nil && n.kind == Directory {
		found.Default, err = n.readACL(acl.DefaultXattr)
	}
	return found, err
}

// readACL returns one of the file's ACLs, or nil.
func (n *node) readACL(xattr string) (acl.ACL, error) {
	value, err := getXattr(n.fd, xattr)
	if isAny(err, unix.ENODATA, unix.EOPNOTSUPP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return acl.Decode(value)
}

// accessACL returns the ACL that decides who may use the file, which has this mode.
func (n *node) accessACL(mode uint32) (acl.ACL, error) {
	list, err := n.readACL(acl.AccessXattr)
	if err == nil && len(list) == 0 {
		list = acl.FromMode(mode)
	}
	return list, err
}

// hasDefaultACL reports whether the directory n has a default ACL, which then limits the modes of new files in place of
// the umask.
func (n *node) hasDefaultACL() bool {
	size, err := unix.Getxattr(procPath(n.fd), acl.DefaultXattr, nil)
	return err == nil && size > 0
}

// changeACLs sets the ACLs that ch has. If it fails, it changes neither. It runs as the caller.
func (n *node) changeACLs(ch *Changes) error {
	if !ch.has(SetDefaultACL) || n.kind != Directory {
		if ch.has(SetDefaultACL) && len(ch.DefaultACL) > 0 {
			return unix.EINVAL
		}
		return n.changeAccessACL(ch)
	}
	old, err := n.readACL(acl.DefaultXattr)
	if err != nil {
		return err
	}
	if err := n.writeACL(acl.DefaultXattr, ch.DefaultACL); err != nil {
		return err
	}
	if err := n.changeAccessACL(ch); err != nil {
		return cmp.Or(n.writeACL(acl.DefaultXattr, old), err)
	}
	return nil
}

func (n *node) changeAccessACL(ch *Changes) error {
	if !ch.has(SetACL) {
		return nil
	}
	err := n.writeACL(acl.AccessXattr, ch.ACL)
	if !isAny(err, unix.EOPNOTSUPP) || !ch.ACL.Minimal() {
		return err
	}
	// Programs such as cp set a plain mode through the ACL, which must also work where there are no ACLs.
	attr, err := n.attr()
	if err != nil {
		return err
	}
	return n.changeMode(&Changes{Fields: SetMode, Mode: attr.Mode&^permissionsBits | ch.ACL.Mode()})
}

// writeACL replaces one of the file's ACLs, or removes it if list is empty.
func (n *node) writeACL(xattr string, list acl.ACL) error {
	if len(list) > 0 {
		err := unix.Setxattr(procPath(n.fd), xattr, list.Encode(), 0)
		if isAny(err, unix.E2BIG) { // XFS says this of an ACL that is too large, and ext4 says ENOSPC.
			return unix.ENOSPC
		}
		return err
	}
	if err := unix.Removexattr(procPath(n.fd), xattr); !isAny(err, unix.ENODATA, unix.EOPNOTSUPP) {
		return err
	}
	return nil
}
