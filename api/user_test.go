package api

import (
	"slices"
	"strings"
	"testing"
)

func TestSMBUsersAsPeopleTypeThem(t *testing.T) {
	got, err := CleanSMBUsers([]string{" Bob", "@02000", "a.smith", "bob", "@2000"})
	if want := []string{"bob", "@2000", "a.smith"}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
	for _, bad := range []string{"", "@", "@staff", "@0", "@65534", "2000", "root", "a b", "%U", "+a", "a\nb", "a,b"} {
		if _, err := CleanSMBUsers([]string{bad}); CodeOf(err) != CodeInvalid {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

func TestOwnersAndModes(t *testing.T) {
	for typed, want := range map[string]string{"770": "0770", " 02770": "2770", "0o750": "0750", "7": "", "0780": "",
		"17777": "", "rwx": "", "-770": ""} {
		if mode, err := ParseMode(typed); (err != nil) != (want == "") || err == nil && FormatMode(mode) != want {
			t.Errorf("the mode %q gave %o, %v", typed, mode, err)
		}
	}
	for typed, want := range map[string]string{"1:2": "1:2", "0 : 02": "0:2", "1": "", "a:b": "", "1:2:3": "",
		"4294967295:1": ""} {
		uid, gid, err := ParseOwner(typed)
		if (err != nil) != (want == "") || err == nil && FormatOwner(uid, gid) != want {
			t.Errorf("the owner %q gave %d:%d, %v", typed, uid, gid, err)
		}
	}
}

func TestPasswordFiles(t *testing.T) {
	const password = "correct hörse"
	for _, text := range []string{password, password + "\n", "\uFEFF" + password + "\r\n\r\n"} {
		if got, err := ParsePasswordFile(text); got != password || err != nil {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "correct", password + " \n", password + "\nmore", "\xff\xfec\x00o\x00"} {
		if _, err := ParsePasswordFile(text); err == nil || strings.Contains(err.Error(), "correct") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

// What the parsers accept goes into Samba's files, so it must hold nothing that has a meaning there.
func FuzzUserSettings(f *testing.F) {
	for _, seed := range []string{"Alice", "@2000", "1001:2000", "0770", "1,2 3", "password\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		if entries, err := CleanSMBUsers([]string{typed}); err == nil {
			again, err := CleanSMBUsers(entries)
			if err != nil || !slices.Equal(again, entries) || strings.ContainsAny(entries[0], ":, %\\\n") {
				t.Errorf("%q gave %q, and then %q, %v", typed, entries, again, err)
			}
		}
		if mode, err := ParseMode(typed); err == nil && mode > 0o7777 {
			t.Errorf("%q gave the mode %o", typed, mode)
		}
		if uid, gid, err := ParseOwner(typed); err == nil && max(uid, gid) > MaxID {
			t.Errorf("%q gave the owner %d:%d", typed, uid, gid)
		}
		if password, err := ParsePasswordFile(typed); err == nil && !IsOneLine(password) {
			t.Errorf("%q gave the password %q", typed, password)
		}
	})
}
