package api

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of users.
const (
	// MaxID is the highest UID and GID. Samba derives a 32-bit RID from twice an ID, and the accounts of volumes take
	// the UIDs above this one.
	MaxID            = 2_100_000_000
	MaxUserGroups    = 256
	MaxSMBUsers      = 256
	MinPasswordChars = 8
	MaxPasswordChars = 127 // The most that Windows' sign-in accepts.
)

// User is a person who signs in over SMB, and acts with these IDs.
type User struct {
	Name     string   `json:"name"`
	UID      uint32   `json:"uid"`
	GID      uint32   `json:"gid"`
	Groups   []uint32 `json:"groups" nullable:"false" doc:"The supplementary GIDs."`
	Volumes  []string `json:"volumes" nullable:"false" doc:"Up to 100 volumes that name the user or one of its groups."`
	Password string   `json:"password,omitempty" doc:"Only in the reply to the call that generated it."`
}

// CreateUser is the request to create a user. Repeating it returns the same user.
type CreateUser struct {
	Name      string   `json:"name"`
	UID       uint32   `json:"uid"`
	GID       *uint32  `json:"gid,omitempty" doc:"Default: the UID."`
	Groups    []uint32 `json:"groups,omitempty" maxItems:"256"`
	Password  string   `json:"password,omitempty" doc:"Default: one is generated, and returned once."`
	MustBeNew bool     `json:"must_be_new,omitempty" doc:"Fail if a user already has the name."`
}

// UpdateUser is the request to change a user. Omitted fields keep their values. Any change ends the user's sessions.
type UpdateUser struct {
	UID              *uint32   `json:"uid,omitempty" doc:"The user's files keep the old UID."`
	GID              *uint32   `json:"gid,omitempty"`
	Groups           *[]uint32 `json:"groups,omitempty" maxItems:"256" doc:"Replaces all supplementary groups."`
	Password         string    `json:"password,omitempty"`
	GeneratePassword bool      `json:"generate_password,omitempty"`
}

var (
	userNamePattern = regexp.MustCompile(`^[a-z]([a-z0-9._-]{0,30}[a-z0-9])?$`)
	// reservedUserNames matches the accounts that Samba needs, and those of volumes.
	reservedUserNames = regexp.MustCompile(`^(root|nobody|guest|v[0-9a-f]{19})$`)
)

// CleanUserName validates a user's name and returns it in lower case.
func CleanUserName(field, typed string) (string, error) {
	switch name := Fold(typed); {
	case !userNamePattern.MatchString(name):
		return "", invalid(field, "%.70q cannot name a user; start with a letter, and use up to 32 letters, digits "+
			"and inner dots, hyphens or underscores, such as alice", typed)
	case reservedUserNames.MatchString(name):
		return "", invalid(field, "%q cannot name a user, because Stowage reserves that name; choose another", name)
	default:
		return name, nil
	}
}

// CheckID refuses a UID or GID that a user cannot have. The kind argument is "UID" or "GID".
func CheckID(kind, field string, id uint32) error {
	const nobody, invalid16Bit = 65534, 65535
	switch {
	case id == 0:
		return invalid(field, "a user cannot have the %s 0, which is root's; give one from 1 to %d", kind, MaxID)
	case id == nobody || id == invalid16Bit:
		return invalid(field, "a user cannot have the %s %d, which stands for nobody; give another", kind, id)
	case id > MaxID:
		return invalid(field, "a user cannot have the %s %d; give one from 1 to %d", kind, id, MaxID)
	}
	return nil
}

// ParseID parses a numeric UID or GID.
func ParseID(field, typed string) (uint32, error) {
	id, err := strconv.ParseUint(Fold(typed), 10, 32)
	if err != nil || id > MaxID {
		return 0, invalid(field, "%.40q is not a UID or GID; give a number up to %d, such as 1001", typed, MaxID)
	}
	return uint32(id), nil
}

// ParseIDs parses a list of GIDs, separated by commas or white space. The result is never nil.
func ParseIDs(field, typed string) ([]uint32, error) {
	ids := []uint32{}
	for _, word := range SplitClients(typed) {
		id, err := ParseID(field, word)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// FormatIDs is the reverse of [ParseIDs].
func FormatIDs(ids []uint32) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = strconv.FormatUint(uint64(id), 10)
	}
	return strings.Join(words, ",")
}

// CheckPassword refuses a password that a client could not sign in with. The error does not contain the password.
func CheckPassword(password string) error {
	switch chars := utf8.RuneCountInString(password); {
	case !utf8.ValidString(password) || strings.ContainsFunc(password, unicode.IsControl):
		return invalid("password", "the password holds a control character or is not UTF-8; give one line of text")
	case chars < MinPasswordChars || chars > MaxPasswordChars:
		return invalid("password", "the password has %d characters; give %d to %d",
			chars, MinPasswordChars, MaxPasswordChars)
	}
	return nil
}

// ParsePasswordFile returns the password in the text of a file, without a byte-order mark and the ends of lines.
func ParsePasswordFile(text string) (string, error) {
	password := strings.Trim(strings.TrimPrefix(text, "\uFEFF"), "\r\n")
	if password != strings.TrimSpace(password) {
		return "", invalid("password", "the password starts or ends with white space; remove that")
	}
	return password, CheckPassword(password)
}

// SMBGroupPrefix starts a group in a volume's list of SMB users, as in "@2000".
const SMBGroupPrefix = "@"

// SMBGroup returns the GID of an entry that [CleanSMBUsers] has returned, if that entry is a group.
func SMBGroup(entry string) (gid uint32, isGroup bool) {
	text, isGroup := strings.CutPrefix(entry, SMBGroupPrefix)
	gid, err := ParseID("", text)
	return gid, isGroup && err == nil
}

// CleanSMBUsers validates a volume's list of users and groups. It returns them in their order and without repeats, or
// nil if there are none.
func CleanSMBUsers(typed []string) (entries []string, err error) {
	const field = "smb_users"
	if len(typed) > MaxSMBUsers {
		return nil, Errorf(CodeTooLarge, "%d users and groups are too many for one volume; give at most %d, or put "+
			"the users in a group", len(typed), MaxSMBUsers).At(field)
	}
	for _, word := range typed {
		entry := Fold(word)
		if gid, isGroup := SMBGroup(entry); isGroup {
			entry, err = fmt.Sprint(SMBGroupPrefix, gid), CheckID("GID", field, gid)
		} else if strings.HasPrefix(entry, SMBGroupPrefix) || entry != "" && unicode.IsDigit(rune(entry[0])) {
			err = invalid(field, "%.70q is neither a user nor a group; give a user's name, or @ and a GID, "+
				"such as alice or @2000", word)
		} else {
			entry, err = CleanUserName(field, word)
		}
		if err != nil {
			return nil, err
		}
		if !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// ParseOwner parses UID:GID.
func ParseOwner(typed string) (uid, gid uint32, err error) {
	user, group, _ := strings.Cut(typed, ":")
	uid, uidErr := ParseID("", user)
	gid, gidErr := ParseID("", group)
	if uidErr != nil || gidErr != nil {
		return 0, 0, invalid("owner", "%.40q is not an owner; give UID:GID as numbers, such as 1001:2000", typed)
	}
	return uid, gid, nil
}

// FormatOwner is the reverse of [ParseOwner].
func FormatOwner(uid, gid uint32) string { return fmt.Sprintf("%d:%d", uid, gid) }

// ParseMode parses a directory's mode in octal, as chmod takes it.
func ParseMode(typed string) (uint32, error) {
	digits := strings.TrimPrefix(Fold(typed), "0o")
	mode, err := strconv.ParseUint(digits, 8, 12)
	if err != nil || len(digits) < 3 {
		return 0, invalid("mode", "%.40q is not a mode; give three or four octal digits, such as 0770 or 2770", typed)
	}
	return uint32(mode), nil
}

// FormatMode is the reverse of [ParseMode].
func FormatMode(mode uint32) string { return fmt.Sprintf("%04o", mode) }
