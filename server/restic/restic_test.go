package restic

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/must"
)

// newRepository returns a repository with one snapshot of a directory, and the data of the file in that.
func newRepository(t *testing.T, path string) (r *Repository, source Source, data []byte) {
	program, err := Find(t.Context(), path)
	must.Succeed(t, err)
	r = &Repository{
		Program: program, Access: Access{Address: restictest.Init(t), Password: restictest.Password},
		CacheDir: t.TempDir(), TempDir: t.TempDir(),
	}
	source, data = Source{Dir: filepath.Join(t.TempDir(), "data"), Tags: []string{"test"}}, make([]byte, 300<<10)
	rand.Read(data)
	must.Succeed(t, os.Mkdir(source.Dir, 0o700))
	must.Succeed(t, os.WriteFile(filepath.Join(source.Dir, "-a *"), data, 0o600))
	summary, err := r.Backup(t.Context(), source)
	must.Succeed(t, err)
	must.Hold(t, summary.AddedBytes > int64(len(data)), "%d bytes were added", summary.AddedBytes)
	return r, source, data
}

func TestFailuresAreToldApart(t *testing.T) {
	restictest.Each(t, func(t *testing.T, program string) {
		r, _, data := newRepository(t, program)
		var dumped bytes.Buffer
		must.Succeed(t, r.Dump(t.Context(), "latest", "/data/-a *", &dumped))
		must.Hold(t, bytes.Equal(data, dumped.Bytes()), "the dump differs")
		must.FailWith(t, r.Dump(t.Context(), "latest", "/data/b", io.Discard), ErrNoSuchPath)

		wrong := *r
		wrong.Password = "another password"
		must.FailWith(t, wrong.CheckReadable(t.Context()), ErrWrongPassword)
		wrong.Address = filepath.Join(t.TempDir(), wrong.Password)
		err := wrong.CheckWritable(t.Context())
		must.FailWith(t, err, ErrNoRepository)
		must.Hold(t, !strings.Contains(err.Error(), wrong.Password), "a secret is in: %v", err)
		_, err = os.Stat(wrong.Address)
		must.FailWith(t, err, os.ErrNotExist)
	})
}

func TestLiveLockStaysAndStaleLockIsCleared(t *testing.T) {
	restictest.Each(t, func(t *testing.T, program string) {
		r, _, _ := newRepository(t, program)
		holder := exec.CommandContext(t.Context(), program, "backup", "--no-cache", "--stdin")
		holder.Env = r.environment()
		_, err := holder.StdinPipe() // It holds its lock while it waits for input.
		must.Succeed(t, err)
		must.Succeed(t, holder.Start())
		await.Until(t, "restic holds its lock", func() bool {
			locks, _ := os.ReadDir(filepath.Join(r.Address, "locks"))
			return len(locks) == 1 && len(locks[0].Name()) == 64
		})
		must.FailWith(t, r.Prune(t.Context()), ErrLocked)
		must.Succeed(t, holder.Process.Kill())
		must.Fail(t, holder.Wait())
		must.Succeed(t, r.Prune(t.Context()))
	})
}

func TestCancelledCommandReportsTheCause(t *testing.T) {
	t.Parallel()
	r, source, _ := newRepository(t, restictest.System(t))
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.ErrClosedPipe)
	_, err := r.Backup(ctx, source)
	must.FailWith(t, err, io.ErrClosedPipe)
}

func TestSecretsStayOutOfArgumentsAndMessages(t *testing.T) {
	r := Repository{MaxBandwidthBytes: 1 << 20, Access: Access{
		Address: "rest:https://me:p@ss%2Fword@127.0.0.1/", Password: "repository-key",
		Env: map[string]string{"AWS_SECRET_ACCESS_KEY": "cloud/secret"}, Options: map[string]string{"sftp.command": "a,b"},
	}}
	must.Equal(t, "rest:https://me:***@127.0.0.1/", r.PublicAddress())
	must.Equal(t, "*** *** *** ***", r.redact("p@ss/word repository-key cloud/secret cloud%2Fsecret"))
	must.Equal(t,
		[]string{"--cache-dir=", "--limit-upload=1024", "--limit-download=1024", `--option="sftp.command=a,b"`},
		r.globalArgs(command{background: true}))
}

func TestAccessIsValidated(t *testing.T) {
	for typed, clean := range map[string]string{" /a/b/ ": "/a/b", "local:/a": "/a", "SFTP:host:/A": "sftp:host:/A"} {
		address, err := CleanAddress(typed)
		must.Succeed(t, err)
		must.Equal(t, clean, address)
	}
	for _, typed := range []string{"", "backups", "https://example.com", "/a\nb", "s3:"} {
		_, err := CleanAddress(typed)
		must.Fail(t, err, "repository")
	}
	for _, name := range []string{"LD_PRELOAD", "RESTIC_PASSWORD_COMMAND", "PATH", "AWS_A B"} {
		must.Fail(t, CheckEnv("/a", map[string]string{name: "x"}), "variable")
	}
}

func FuzzSummarize(f *testing.F) {
	f.Add("\x1b[2K{\"message_type\":\"error\",\"error\":{\"Op\":\"open\"},\"item\":\"a\"}\nFatal: no\n")
	f.Fuzz(func(t *testing.T, text string) {
		must.Hold(t, len(summarize(text)) <= 2*maxSummaryBytes, "the summary is too long")
	})
}
