package nfs3

import (
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/acl"
	"stowage.dev/stowage/store/tree"
)

// NFS_ACL is the side program with which Solaris and Linux read and set POSIX ACLs. It has no RFC; this follows what
// Linux's client sends and its server answers.
const (
	procGetACL = 1
	procSetACL = 2

	// The bits of a call's mask.
	maskACL          = 0x1
	maskACLCount     = 0x2
	maskDefault      = 0x4
	maskDefaultCount = 0x8
	maskAll          = maskACL | maskACLCount | maskDefault | maskDefaultCount

	defaultEntry = 0x1000 // Added to the tag of a default ACL's entry.
)

var aclProcedures = [...]procedure{
	procGetACL: {args: aclMaskArgs, native: getACL, failure: 1, rarelyBlocks: true},
	procSetACL: {args: setACLArgs, native: setACL, failure: 1, changes: true},
}

func aclMaskArgs(r *request) {
	if r.mask = r.in.Uint32(); r.mask&^maskAll != 0 {
		r.fault = errInval
	}
}

func setACLArgs(r *request) {
	aclMaskArgs(r)
	r.attrs.ACL = r.readACL(maskACL, tree.SetACL)
	r.attrs.DefaultACL = r.readACL(maskDefault, tree.SetDefaultACL)
}

// readACL reads a count and an array of entries, and has them set if the call's mask has bit.
func (r *request) readACL(bit uint32, field tree.Field) acl.ACL {
	count := r.in.Uint32()
	var entries []acl.Entry
	valid := true
	for range r.in.Count(acl.MaxEntries) {
		tag, id, perm := r.in.Uint32()&^defaultEntry, r.in.Uint32(), r.in.Uint32()
		if tag == uint32(acl.Mask) {
			perm &= uint32(acl.All) // Solaris sets further bits.
		}
		valid = valid && tag <= uint32(acl.Other) && perm <= uint32(acl.All)
		entry := acl.Entry{Tag: acl.Tag(tag), Perm: acl.Perm(perm)}
		if entry.Named() {
			entry.ID = id
		}
		entries = append(entries, entry)
	}
	if r.mask&bit == 0 {
		return nil
	}
	r.attrs.Fields |= field
	list, err := acl.New(entries)
	if err != nil || !valid || count != uint32(len(entries)) {
		r.fault = errInval
	}
	// On the wire even a minimal ACL has a mask, which then equals the group's entry.
	if len(list) == 4 && list.Get(acl.Mask) == list.Get(acl.OwningGroup) {
		return acl.FromMode(list.Mode())
	}
	return list
}

func setACL(r *request) error {
	attr, err := r.tree.SetAttr(r.caller, r.file, r.attrs)
	r.writePostOp(attr, err)
	return err
}

func getACL(r *request) error {
	found, err := r.tree.GetACLs(r.file)
	switch {
	case err != nil:
		return err
	case max(len(found.Access), len(found.Default)) > acl.MaxEntries:
		return errFBig
	}
	r.writePostOp(found.Attr, nil)
	r.out.Uint32(r.mask)
	writeACL(r.out, found.Access, &found.Attr, 0, r.mask&maskACL != 0)
	writeACL(r.out, found.Default, &found.Attr, defaultEntry, r.mask&maskDefault != 0)
	return nil
}

// writeACL writes the count of an ACL's entries, and an array that has them only if they are wanted.
func writeACL(w *rpc.Writer, list acl.ACL, of *tree.Attr, tagBits uint32, wanted bool) {
	if list.Minimal() {
		list = acl.ACL{list[0], list[1], {Tag: acl.Mask, Perm: list[1].Perm}, list[2]}
	}
	w.Uint32(uint32(len(list)))
	if !wanted {
		list = nil
	}
	w.Uint32(uint32(len(list)))
	for _, entry := range list {
		switch entry.Tag {
		case acl.Owner:
			entry.ID = of.UID
		case acl.OwningGroup:
			entry.ID = of.GID
		}
		w.Uint32(uint32(entry.Tag) | tagBits)
		w.Uint32(entry.ID)
		w.Uint32(uint32(entry.Perm))
	}
}
