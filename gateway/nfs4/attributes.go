package nfs4

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
	"time"

	"stowage.dev/stowage/gateway/nfs4/ace"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// attribute is a number of RFC 8881, 5.6 and 5.7, of RFC 8275, or of RFC 8276, 8.2.
type attribute int

const (
	attrSupportedAttrs    attribute = 0
	attrType              attribute = 1
	attrFHExpireType      attribute = 2
	attrChange            attribute = 3
	attrSize              attribute = 4
	attrLinkSupport       attribute = 5
	attrSymlinkSupport    attribute = 6
	attrNamedAttr         attribute = 7
	attrFSID              attribute = 8
	attrUniqueHandles     attribute = 9
	attrLeaseTime         attribute = 10
	attrRdattrError       attribute = 11
	attrACL               attribute = 12
	attrACLSupport        attribute = 13
	attrCanSetTime        attribute = 15
	attrCaseInsensitive   attribute = 16
	attrCasePreserving    attribute = 17
	attrChownRestricted   attribute = 18
	attrFilehandle        attribute = 19
	attrFileID            attribute = 20
	attrFilesAvail        attribute = 21
	attrFilesFree         attribute = 22
	attrFilesTotal        attribute = 23
	attrHomogeneous       attribute = 26
	attrMaxFileSize       attribute = 27
	attrMaxName           attribute = 29
	attrMaxRead           attribute = 30
	attrMaxWrite          attribute = 31
	attrMode              attribute = 33
	attrNoTrunc           attribute = 34
	attrNumLinks          attribute = 35
	attrOwner             attribute = 36
	attrOwnerGroup        attribute = 37
	attrRawDev            attribute = 41
	attrSpaceAvail        attribute = 42
	attrSpaceFree         attribute = 43
	attrSpaceTotal        attribute = 44
	attrSpaceUsed         attribute = 45
	attrTimeAccess        attribute = 47
	attrTimeAccessSet     attribute = 48
	attrTimeDelta         attribute = 51
	attrTimeMetadata      attribute = 52
	attrTimeModify        attribute = 53
	attrTimeModifySet     attribute = 54
	attrMountedOnFileID   attribute = 55
	attrSuppattrExclcreat attribute = 75
	attrFSCharsetCap      attribute = 76
	attrModeUmask         attribute = 81
	attrXattrSupport      attribute = 82
)

const (
	timeBytes       = 12
	containsNonUTF8 = 1 // FSCHARSET_CAP4_CONTAINS_NON_UTF8: names are bytes.
)

var (
	writeOnlyAttrs = bitmapOf(attrTimeAccessSet, attrTimeModifySet, attrModeUmask)
	// An exclusive create keeps its verifier in the times.
	exclusiveAttrs = bitmapOf(attrSize, attrACL, attrMode, attrOwner, attrOwnerGroup, attrModeUmask)
	settableAttrs  = exclusiveAttrs.or(writeOnlyAttrs)
	spaceAttrs     = bitmapOf(attrFilesAvail, attrFilesFree, attrFilesTotal, attrSpaceAvail, attrSpaceFree,
		attrSpaceTotal)

	attrsOf41 = settableAttrs.without(bitmapOf(attrModeUmask)).or(spaceAttrs).or(bitmapOf(
		attrSupportedAttrs, attrType, attrFHExpireType, attrChange, attrLinkSupport, attrSymlinkSupport, attrNamedAttr,
		attrFSID, attrUniqueHandles, attrLeaseTime, attrRdattrError, attrACLSupport, attrCanSetTime,
		attrCaseInsensitive,
		attrCasePreserving, attrChownRestricted, attrFilehandle, attrFileID, attrHomogeneous, attrMaxFileSize,
		attrMaxName,
		attrMaxRead, attrMaxWrite, attrNoTrunc, attrNumLinks, attrRawDev, attrSpaceUsed, attrTimeAccess, attrTimeDelta,
		attrTimeMetadata, attrTimeModify, attrMountedOnFileID, attrSuppattrExclcreat, attrFSCharsetCap,
	))
	attrsOf42 = attrsOf41.or(bitmapOf(attrModeUmask, attrXattrSupport))
)

// bitmap is bitmap4. Its last bit, which no attribute has, stands for all higher ones.
type bitmap [3]uint32

func bitmapOf(attributes ...attribute) (b bitmap) {
	for _, a := range attributes {
		b[a/32] |= 1 << (a % 32)
	}
	return b
}

func readBitmap(r *rpc.Reader) (b bitmap) {
	for i := range r.Count(maxBitmapWords) {
		if word := r.Uint32(); i < len(b) {
			b[i] = word
		} else if word != 0 {
			b[len(b)-1] |= 1 << 31
		}
	}
	return b
}

func (b bitmap) write(w *rpc.Writer) {
	words := b[:]
	for len(words) > 0 && words[len(words)-1] == 0 {
		words = words[:len(words)-1]
	}
	w.Uint32(uint32(len(words)))
	for _, word := range words {
		w.Uint32(word)
	}
}

func (b bitmap) has(a attribute) bool    { return b[a/32]&(1<<(a%32)) != 0 }
func (b bitmap) or(o bitmap) bitmap      { return bitmap{b[0] | o[0], b[1] | o[1], b[2] | o[2]} }
func (b bitmap) and(o bitmap) bitmap     { return bitmap{b[0] & o[0], b[1] & o[1], b[2] & o[2]} }
func (b bitmap) without(o bitmap) bitmap { return bitmap{b[0] &^ o[0], b[1] &^ o[1], b[2] &^ o[2]} }
func (b bitmap) empty() bool             { return b == bitmap{} }

// each yields the attributes in the order of the wire.
func (b bitmap) each(yield func(attribute) bool) {
	for i, word := range b {
		for ; word != 0; word &= word - 1 {
			if !yield(attribute(32*i + bits.TrailingZeros32(word))) {
				return
			}
		}
	}
}

func (c *compound) supportedAttrs() bitmap {
	supported := attrsOf42
	if c.minor == 1 {
		supported = attrsOf41
	}
	if !c.hasACLs() {
		return supported.without(bitmapOf(attrACL))
	}
	return supported
}

// subject is a file whose attributes are wanted.
type subject struct {
	handle *tree.Handle // Nil for the server's root.
	attr   *tree.Attr
	space  *tree.Space
	err    status // rdattr_error.
	aces   []ace.ACE
}

// writeAttrs writes a fattr4 of attributes that are supported and readable.
func (c *compound) writeAttrs(wanted bitmap, of subject) {
	wanted.write(c.reply)
	sizeAt := c.reply.Placeholder()
	valuesAt := c.reply.Len()
	c.writeValues(c.reply, wanted, of)
	c.reply.SetUint32(sizeAt, uint32(c.reply.Len()-valuesAt))
}

func (c *compound) writeValues(w *rpc.Writer, wanted bitmap, of subject) {
	for a := range wanted.each {
		if !writeFileValue(w, a, of) {
			c.writeVolumeValue(w, a, of)
		}
	}
}

// writeFileValue writes an attribute that depends on the file alone, and reports whether a is one.
func writeFileValue(w *rpc.Writer, a attribute, of subject) bool {
	switch attr := of.attr; a {
	case attrType:
		w.Uint32(uint32(attr.Type))
	case attrChange:
		w.Uint64(attr.Change)
	case attrSize:
		w.Uint64(uint64(attr.SizeBytes))
	case attrRdattrError:
		w.Uint32(uint32(of.err))
	case attrACL:
		writeACL(w, of.aces)
	case attrFileID:
		w.Uint64(attr.FileID)
	case attrMode:
		w.Uint32(attr.Mode)
	case attrNumLinks:
		w.Uint32(attr.Links)
	case attrOwner:
		writeID(w, attr.UID)
	case attrOwnerGroup:
		writeID(w, attr.GID)
	case attrRawDev:
		w.Uint32(attr.Major)
		w.Uint32(attr.Minor)
	case attrSpaceUsed:
		w.Uint64(uint64(attr.UsedBytes))
	case attrTimeAccess:
		writeTime(w, attr.Atime)
	case attrTimeMetadata:
		writeTime(w, attr.Ctime)
	case attrTimeModify:
		writeTime(w, attr.Mtime)
	case attrMountedOnFileID:
		if of.handle != nil && of.handle.IsRoot() {
			w.Uint64(entryID(of.handle.Volume()))
		} else {
			w.Uint64(attr.FileID)
		}
	default:
		return false
	}
	return true
}

// writeVolumeValue writes an attribute that depends on the volume or on the caller.
func (c *compound) writeVolumeValue(w *rpc.Writer, a attribute, of subject) {
	switch a {
	case attrFilehandle:
		w.Opaque(c.handleBytes(of.handle))
	case attrSupportedAttrs:
		c.supportedAttrs().write(w)
	case attrSuppattrExclcreat:
		exclusiveAttrs.and(c.supportedAttrs()).write(w)
	case attrLinkSupport, attrSymlinkSupport, attrUniqueHandles, attrCanSetTime, attrCasePreserving,
		attrChownRestricted, attrHomogeneous, attrNoTrunc:
		w.Bool(true)
	case attrNamedAttr, attrCaseInsensitive:
		w.Bool(false)
	case attrFHExpireType:
		w.Uint32(0) // FH4_PERSISTENT
	case attrACLSupport:
		if c.hasACLs() {
			w.Uint32(supportsAllowAndDeny)
		} else {
			w.Uint32(0)
		}
	case attrFSID:
		var volume store.ID
		if of.handle != nil {
			volume = of.handle.Volume()
		}
		w.Uint64(binary.BigEndian.Uint64(volume[:]) ^ of.attr.Filesystem)
		w.Uint64(uint64(binary.BigEndian.Uint32(volume[8:])))
	case attrLeaseTime:
		w.Uint32(uint32(c.lease / time.Second))
	case attrFilesAvail, attrFilesFree:
		w.Uint64(uint64(of.space.FreeInodes))
	case attrFilesTotal:
		w.Uint64(uint64(of.space.TotalInodes))
	case attrSpaceAvail, attrSpaceFree:
		w.Uint64(uint64(of.space.FreeBytes))
	case attrSpaceTotal:
		w.Uint64(uint64(of.space.TotalBytes))
	case attrMaxFileSize:
		w.Uint64(math.MaxInt64)
	case attrMaxName:
		w.Uint32(tree.MaxNameBytes)
	case attrMaxRead, attrMaxWrite:
		w.Uint64(maxTransferBytes)
	case attrTimeDelta:
		writeTime(w, time.Unix(0, 1))
	case attrFSCharsetCap:
		w.Uint32(containsNonUTF8)
	case attrXattrSupport:
		w.Bool(c.current.mount != nil && c.tree.Capabilities().Xattrs)
	}
}

// writeID writes a user or a group as a number, as AUTH_SYS allows: RFC 8881, 5.9.
func writeID(w *rpc.Writer, id uint32) {
	var digits [10]byte
	w.Opaque(strconv.AppendUint(digits[:0], uint64(id), 10))
}

func writeTime(w *rpc.Writer, t time.Time) {
	w.Uint64(uint64(t.Unix()))
	w.Uint32(uint32(t.Nanosecond()))
}
