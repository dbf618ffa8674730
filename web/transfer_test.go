package web_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/require"
)

func TestAVolumeIsImportedAndDownloaded(t *testing.T) {
	a, dir := servertest.Start(t), t.TempDir()
	u, ctx := signIn(t, a, a.Token), t.Context()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "index.html"), []byte("the site's text"), 0o600))
	u.post(http.StatusUnprocessableEntity, "/new/import", "name", "web", "path", dir+"/absent").has("does not exist")
	u.submit("/new/import", "name", "web", "path", dir).has("is being imported")
	must(a.Client.WaitForVolume(ctx, must(a.Client.Volume(ctx, "web")), nil))
	u.get("/volumes/web").has("/export")
	status, archive := u.try(http.MethodGet, "/volumes/web/export", "")
	require.Equal(t, http.StatusOK, status)
	require.Contains(t, archive, "the site's text")
}
