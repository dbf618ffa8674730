package lustre

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/test/fakelustre"
)

const mountPoint = "/mnt/lustre"

// recorded returns what lfs 2.17.0 printed.
func recorded(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func project(usedKiB, usedInodes, limitKiB, limitInodes int64) quota.Project {
	return quota.Project{
		Used:  quota.Amount{Bytes: usedKiB * kib, Inodes: usedInodes},
		Limit: quota.Amount{Bytes: limitKiB * kib, Inodes: limitInodes},
	}
}

func TestParseQuota(t *testing.T) {
	const long = "/mnt/a long 1 2 3 path"
	for name, c := range map[string]struct {
		output, path string
		want         quota.Project
	}{
		"under": {recorded(t, "under"), mountPoint, project(4104, 6, 10240, 100)},
		"over":  {recorded(t, "over"), mountPoint, project(40968, 6, 10240, 100)},
		"grace": {recorded(t, "grace"), mountPoint, project(11272, 8, 102400, 10000)},
		// These two follow the description of Lustre 2.15, and were not recorded.
		"wrapped": {long + "\n                  12   0   2048   -   3   0   9   -\n", long, project(12, 3, 2048, 9)},
		"defaults": {
			"    /mnt/lustre 0 0 2048 - 0 0 9 -\n" +
				"pid 7 is using default block quota setting\npid 7 is using default file quota setting\n",
			mountPoint, quota.Project{},
		},
	} {
		if got, err := parseQuota(c.output, c.path); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
	// If an incomplete figure were read as zero, an ID that is in use would look free.
	if _, err := parseQuota("/mnt/lustre [0] 0 0 - 0 0 0 -", mountPoint); !errors.Is(err, errIncomplete) {
		t.Errorf("an incomplete figure gave %v", err)
	}
	for _, output := range []string{
		"", "/mnt/lustre 1 2", "/mnt/lustre 4M 0 0 - 0 0 0 -", "/mnt/lustre 9007199254740992 0 0 - 0 0 0 -",
	} {
		if got, err := parseQuota(output, mountPoint); err == nil {
			t.Errorf("%q gave %+v", output, got)
		}
	}
}

func TestEnforcementShowsInTheGrantedLimit(t *testing.T) {
	for name, want := range map[string]bool{"verbose-off": false, "verbose-on": true} {
		if got, err := parseGranted(recorded(t, name)); err != nil || got != want {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func FuzzLFSOutput(f *testing.F) {
	for _, name := range []string{"under", "over", "grace", "verbose-on"} {
		f.Add(recorded(f, name))
	}
	f.Add(" 1001 P /mnt/lustre/vol1\n")
	f.Fuzz(func(t *testing.T, output string) {
		got, _ := parseQuota(output, mountPoint)
		if min(got.Used.Bytes, got.Used.Inodes, got.Limit.Bytes, got.Limit.Inodes) < 0 {
			t.Errorf("a negative figure: %+v", got)
		}
		if _, inherited, err := parseTag(output); inherited && (err != nil || !strings.Contains(output, "P")) {
			t.Error("a flag that isn't there")
		}
		if granted, err := parseGranted(output); granted && err != nil {
			t.Error("enforced, and unreadable")
		}
	})
}

func TestRecognise(t *testing.T) {
	for line, want := range map[string]string{
		"/ /mnt/lustre rw - lustre 192.0.2.11@tcp:/lustre rw,flock,nolock":    "192.0.2.11@tcp lustre /x shared",
		"/ /mnt/lustre rw - lustre 192.0.2.11@tcp:/lustre/vol1 rw,localflock": "192.0.2.11@tcp lustre /vol1/x",
		"/vol1 /mnt/lustre rw - lustre 192.0.2.11@tcp:/lustre rw,noflock":     "192.0.2.11@tcp lustre /vol1/x",
		"/b /mnt/lustre rw - lustre a@tcp,a2@o2ib:b@tcp:/fs/sub rw,flock":     "a@tcp,a2@o2ib:b@tcp fs /sub/b/x shared",
		"/ /mnt/lustre rw - lustre /dev/vda rw,svname=lustre-MDT0000":         "",
		"/ /mnt/lustre rw - nfs4 192.0.2.11:/lustre rw":                       "",
	} {
		entries, err := mountinfo.GetMountsFromReader(strings.NewReader("40 26 1273:181606 "+line), nil)
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		if m := Recognise(entries[0]); m != nil {
			if got = m.MGS + " " + m.FSName + " " + m.PathInFilesystem(mountPoint+"/x"); m.SharedLocks {
				got += " shared"
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestStripesAreValidatedAsByLFS(t *testing.T) {
	for stripes, valid := range map[Stripes]bool{
		{}: true, {Count: -1}: true, {Count: 2000, SizeBytes: 64 << 10}: true,
		{Count: -5}: false, {Count: 2001}: false,
		{SizeBytes: 32 << 10}: false, {SizeBytes: 100 << 10}: false, {SizeBytes: 4 << 30}: false,
	} {
		if err := stripes.Validate(); (err == nil) != valid {
			t.Errorf("%+v: %v", stripes, err)
		}
	}
}

func TestRefusesUnknownUsers(t *testing.T) {
	for mode, want := range map[os.FileMode]Answer{0o777: No, 0o755: Yes} {
		dir := t.TempDir()
		if err := os.Chmod(dir, mode); err != nil {
			t.Fatal(err)
		}
		if !hasCapability(unix.CAP_SETUID) {
			want = Unknown
		}
		if got := RefusesUnknownUsers(dir); got != want {
			t.Errorf("mode %v: got %q, want %q", mode, got, want)
		}
	}
}

func TestTheRootQuotaProbeSaysWhenItCannotTell(t *testing.T) {
	client := fakelustre.MountClient(t)
	for errno, want := range map[unix.Errno]Answer{0: No, unix.EDQUOT: Yes, unix.EIO: Unknown} {
		client.RefuseWrites(errno)
		if got := limitsRoot(client.Dir, true); got != want {
			t.Errorf("errno %d: got %q, want %q", errno, got, want)
		}
		if got := limitsRoot(client.Dir, false); got != Unknown {
			t.Errorf("errno %d, without CAP_SYS_RESOURCE: got %q", errno, got)
		}
	}
}
