package archive

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// aclKeywords gives, for the extended attribute of each POSIX ACL, the keyword under which tar stores its text.
var aclKeywords = map[string]string{
	"system.posix_acl_access":  "SCHILY.acl.access",
	"system.posix_acl_default": "SCHILY.acl.default",
}

// The attribute holds a version, and then the entries, sorted by tag and ID: see Linux's posix_acl_xattr.h.
type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

const (
	aclVersion = 2
	aclNoID    = math.MaxUint32
	aclLetters = "rwx"

	tagOwner, tagUser, tagOwningGroup, tagGroup, tagMask, tagOther = 1, 2, 4, 8, 16, 32
)

var (
	aclClasses = map[uint16]string{
		tagOwner: "user", tagUser: "user", tagOwningGroup: "group", tagGroup: "group", tagMask: "mask",
		tagOther: "other",
	}
	tagsWithoutID = map[string]uint16{"user": tagOwner, "group": tagOwningGroup, "mask": tagMask, "other": tagOther}
	tagsWithID    = map[string]uint16{"user": tagUser, "group": tagGroup}
)

// formatACL returns the text of an ACL, with numeric IDs.
func formatACL(attribute []byte) string {
	const versionBytes, entryBytes = 4, 8
	var text strings.Builder
	for data := range slices.Chunk(attribute[min(versionBytes, len(attribute)):], entryBytes) {
		var entry aclEntry
		if _, err := binary.Decode(data, binary.LittleEndian, &entry); err != nil {
			break
		}
		id, letters := "", []byte("---")
		if entry.Tag == tagUser || entry.Tag == tagGroup {
			id = strconv.FormatUint(uint64(entry.ID), 10)
		}
		for i := range letters {
			if entry.Permissions&(4>>i) != 0 {
				letters[i] = aclLetters[i]
			}
		}
		fmt.Fprintf(&text, "%s:%s:%s\n", aclClasses[entry.Tag], id, letters)
	}
	return text.String()
}

// parseACL returns the attribute for the text of an ACL. It looks up no name, because the archive is from another
// machine. Star and bsdtar give the number as a fourth field.
func parseACL(text string) ([]byte, error) {
	var entries []aclEntry
	for line := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == '\n' || c == ',' }) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 3 || len(fields[2]) != len(aclLetters) {
			return nil, fmt.Errorf("%.60q is not an entry of an ACL", line)
		}
		entry := aclEntry{Tag: tagsWithoutID[fields[0]], ID: aclNoID}
		if who := fields[1]; who != "" {
			if len(fields) > 3 {
				who = fields[3]
			}
			id, err := strconv.ParseUint(who, 10, 32)
			if err != nil {
				return nil, fmt.Errorf("its ACL names %.40q, whose number the archive lacks; "+
					"create the archive with --xattrs too", who)
			}
			entry.Tag, entry.ID = tagsWithID[fields[0]], uint32(id)
		}
		if entry.Tag == 0 {
			return nil, fmt.Errorf("%.60q is not an entry of an ACL", line)
		}
		for i := range len(aclLetters) {
			if fields[2][i] == aclLetters[i] {
				entry.Permissions |= 4 >> i
			}
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b aclEntry) int {
		return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID))
	})
	return binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
}
