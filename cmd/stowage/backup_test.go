package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/require"
)

func TestBackupCommands(t *testing.T) {
	t.Parallel()
	a, repository, dir := servertest.Start(t, "--restic", restictest.Newer(t)), restictest.Init(t), t.TempDir()
	try := func(line string) (string, error) {
		var output bytes.Buffer
		root := newRoot()
		root.SetArgs(append(strings.Fields(line), "--data-dir", a.DataDir))
		root.SetIn(strings.NewReader("\uFEFF" + restictest.Password + "\r\n"))
		root.SetOut(&output)
		root.SetErr(&output)
		err := root.ExecuteContext(t.Context())
		return output.String(), err
	}
	says := func(line string, words ...string) string {
		t.Helper()
		output, err := try(line)
		require.NoError(t, err)
		require.Contains(t, output, words...)
		return output
	}
	refuses := func(line, words string) {
		t.Helper()
		_, err := try(line)
		require.Error(t, err, words)
	}

	says("backup list -o json", "[]")
	refuses("backup target add usb "+repository+" --password-file /dev/null", "is empty")
	says("backup target add usb "+repository+" --password-file - --max-bandwidth 10Mi", "with 0 backups", "Warning")
	says("backup target list", "at most 10 MiB/s")
	says("volume create web --type file --size 1MiB")
	web, err := a.Client.Volume(t.Context(), "web")
	require.NoError(t, err)
	for name, text := range map[string]string{"full": "text", "empty": ""} {
		require.NoError(t, os.WriteFile(filepath.Join(a.DataDir, "pool/volumes", web.ID, "data", name), []byte(text),
			0o600))
	}
	refuses("backup create web", "--to is missing")
	refuses("backup create web --to tape", `no backup target "tape"`)
	id := strings.Fields(says("backup create WEB --to USB", `holds volume "web"`))[1]

	require.Equal(t, "text", says("backup restore-file web full --to -"))
	says("backup restore-file " + id + " empty --to " + dir + "/file")
	refuses("backup restore-file web full --to "+dir+"/file", "replaces nothing")
	refuses("backup restore-file web absent --to "+dir+"/absent", "no such path")
	require.Equal(t, []string{dir + "/file"}, func() []string { names, _ := filepath.Glob(dir + "/*"); return names }())
	says("backup restore web --as twin", "It has no grants")
	refuses("backup delete web --yes", "is a volume")
	says("backup list web", id)
}
