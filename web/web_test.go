package web_test

import (
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/web"
)

// user is a browser without scripts.
type user struct {
	testing.TB
	http   *http.Client
	server string // The URL that paths are relative to.
	header http.Header
}

func signIn(t testing.TB, appliance *servertest.Appliance, token string) *user {
	jar, _ := cookiejar.New(nil)
	u := &user{TB: t, server: appliance.URL, http: &http.Client{Jar: jar}, header: http.Header{}}
	u.post(http.StatusOK, "/sign-in", "token", "\uFEFF"+token+"\r\n").has("Overview")
	return u
}

type page struct {
	testing.TB
	response *http.Response
	source   string
}

func (u *user) do(status int, method, path, body string) page {
	u.Helper()
	request, _ := http.NewRequest(method, u.server+path, strings.NewReader(body))
	request.Header = u.header.Clone()
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := u.http.Do(request)
	if err != nil {
		u.Fatal(err)
	}
	defer response.Body.Close()
	source, _ := io.ReadAll(response.Body)
	if response.StatusCode != status {
		u.Fatalf("%s %s gave %s, want %d:\n%s", method, path, response.Status, status,
			strings.Join(strings.Fields(string(source)), " "))
	}
	return page{u.TB, response, string(source)}
}

func (u *user) get(path string) page {
	u.Helper()
	return u.do(http.StatusOK, http.MethodGet, path, "")
}

func (u *user) post(status int, path string, pairs ...string) page {
	u.Helper()
	form := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		form.Add(pairs[i], pairs[i+1])
	}
	return u.do(status, http.MethodPost, path, form.Encode())
}

// submit opens a form, and sends it.
func (u *user) submit(path string, pairs ...string) page {
	u.Helper()
	return u.post(http.StatusOK, path, append(u.get(path).hidden(), pairs...)...)
}

// hidden returns the names and values of the page's hidden inputs.
func (p page) hidden() (pairs []string) {
	input := regexp.MustCompile(`type="hidden" name="(\w+)" value="(\w*)"`)
	for _, match := range input.FindAllStringSubmatch(p.source, -1) {
		pairs = append(pairs, match[1:]...)
	}
	return pairs
}

func (p page) has(text string) page {
	p.Helper()
	if !strings.Contains(html.UnescapeString(p.source), text) {
		p.Fatalf("%s lacks %q:\n%s", p.response.Request.URL, text, strings.Join(strings.Fields(p.source), " "))
	}
	return p
}

func (p page) lacks(text string) page {
	p.Helper()
	if strings.Contains(p.source, text) {
		p.Fatalf("%s holds %q", p.response.Request.URL, text)
	}
	return p
}

func (p page) find(pattern string) string {
	p.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(p.source)
	if match == nil {
		p.Fatalf("%s lacks %s:\n%s", p.response.Request.URL, pattern, strings.Join(strings.Fields(p.source), " "))
	}
	return html.UnescapeString(match[1])
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEveryChange(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	ready := func(name string) api.Volume {
		return must(a.Client.WaitForVolume(ctx, must(a.Client.Volume(ctx, name)), nil))
	}

	u.submit("/new/pool", "name", "fast", "path", t.TempDir(), "overcommit", "2").has("Pool “fast” is added")
	u.submit("/pools/fast/edit", "overcommit", "1.5", "default", "on").has("1.5×")
	u.submit("/new/volume", "name", "db", "type", "block", "size_bytes", "8 mib", "chap", "on", "protocols", "nfs4",
		"grants", "192.0.2.11, 198.51.100.0/24",
		"labels", "team = a\r\n\r\nnote=x=y\r\n").has("198.51.100.0/24").has("note=x=y")
	db := must(a.Client.VolumeWithSecrets(ctx, "db"))
	if db.Pool != "fast" || db.SizeBytes != 8<<20 || db.Labels["team"] != "a" || len(db.Grants) != 2 {
		t.Fatalf("the appliance has %+v", db)
	}
	u.get("/volumes/db").lacks(db.ISCSI.CHAP.Secret)
	u.get("/volumes/db?secrets=shown").has(db.ISCSI.CHAP.Secret)
	u.submit("/volumes/db/rotate", "confirm", "db")
	u.get("/volumes/db?secrets=shown").lacks(db.ISCSI.CHAP.Secret)
	u.submit("/volumes/db/resize", "size_bytes", "16Mi").has("now has 16 MiB")
	u.submit("/volumes/db/allow", "who", "2001:db8::/64", "options", "read-only").has("read-only")
	deny := u.get("/volumes/db").find(`href="([^"]*deny\?who=198[^"]*)"`)
	u.submit(deny, "confirm", "db").lacks("<td>198.51.100.0/24")

	u.submit("/volumes/db/snapshot", "name", "first")
	snapshot := must(a.Client.WaitForSnapshot(ctx, must(a.Client.Snapshot(ctx, "db@first")), nil))
	u.submit("/new/clone?snapshot="+snapshot.ID, "name", "copy", "size_bytes", "32Mi", "pool", "fast")
	u.submit("/new/clone?volume=db", "name", "twin")
	if ready("copy").SizeBytes != 32<<20 || ready("twin").SizeBytes != 16<<20 {
		t.Fatal("a clone has the wrong size")
	}
	u.submit("/snapshots/"+snapshot.ID+"/restore", "confirm", "db").has("restored")
	ready("db")

	u.submit("/volumes/db/delete", "confirm", "DB ").has("is in the trash")
	u.submit("/trash/"+db.ID+"/undelete", "as", "again").has("Volume “again” is back")
	u.submit("/volumes/again/delete", "confirm", "again")
	u.submit("/trash/"+db.ID+"/purge", "confirm", "again").has("is purged")
	u.get("/snapshots").has("first")
	u.submit("/snapshots/"+snapshot.ID+"/delete", "confirm", "first").has("is deleted")

	directory := filepath.Join(t.TempDir(), "old")
	if err := os.Mkdir(directory, 0o755); err != nil {
		t.Fatal(err)
	}
	u.submit("/new/adopted", "name", "old", "adopt_path", directory, "size_bytes", "1Gi").has(directory)
	u.submit("/volumes/old/edit", "labels", "a=b", "protocols", "nfs4", "protocols", "nfs3").has("a=b").has("vers=3").
		has("is served over nfs4, nfs3")
	u.submit("/recover").has("Volumes recovered: 0")
	u.submit("/new/pool", "name", "spare", "path", t.TempDir(), "overcommit", "1")
	u.get("/pools/fast/remove").has("holds volumes (")
	u.submit("/pools/spare/remove", "confirm", "spare").has("is removed")

	must(a.Client.RegisterNode(ctx, "worker", api.RegisterNode{}))
	u.get("/nodes").has("worker")
	u.submit("/nodes/worker/remove", "confirm", "worker").has("No node has registered")

	secret := u.submit("/new/token", "name", "eyes", "role", "viewer").find(`<pre>([^<]+)</pre>`)
	u.get("/tokens").lacks(secret)
	viewer := signIn(t, a, secret)
	u.submit("/tokens/eyes/revoke", "confirm", "eyes")
	viewer.get("/volumes").has("No token yet?")
	u.get("/clients").has("Nobody is connected")
	u.post(http.StatusOK, "/sign-out")
	u.get("/").has("No token yet?")
}

func TestAnErrorAppearsBesideItsFieldAndTheTypingIsKept(t *testing.T) {
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	for field, bad := range map[string]string{
		"name": `"><b>up`, "size_bytes": "lots", "grants": "nobody", "labels": "no equals sign", "pool": "none",
	} {
		form := url.Values{"name": {"db"}, "type": {"block"}, "size_bytes": {"8Mi"}}
		form.Set(field, bad)
		status := http.StatusUnprocessableEntity
		if field == "pool" {
			status, bad = http.StatusNotFound, "8Mi"
		}
		refused := u.do(status, http.MethodPost, "/new/volume", form.Encode()).has(bad).lacks("<b>up")
		if got := refused.find(`id="(\w+)-help">\s*<p class="error"`); got != field {
			t.Errorf("the error of %s appears beside %s", field, got)
		}
	}
	u.get("/volumes").has("No volumes yet")

	u.submit("/new/volume", "name", "db", "type", "block", "size_bytes", "8Mi")
	u.post(http.StatusUnprocessableEntity, "/volumes/db/delete", "confirm", "dc").has("nothing was changed")
	u.post(http.StatusRequestEntityTooLarge, "/volumes/db/delete", "confirm", "db", "padding",
		strings.Repeat("x", 257<<10))
	u.get("/volumes/db")
}

func TestAnEditLosesNothingThatItWasNotAskedToChange(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	labels := map[string]string{"padded": " a "}
	must(a.Client.CreateVolume(ctx, api.CreateVolume{
		Name: "web", Type: api.TypeFile, SizeBytes: 8 << 20, Labels: labels,
	}))

	const edit = "/volumes/web/edit"
	opened := u.get(edit).hidden()
	labels["later"] = "b"
	must(a.Client.UpdateVolume(ctx, "web", api.UpdateVolume{Labels: &labels}))
	u.post(http.StatusConflict, edit,
		append(opened, "labels", "padded= a \r\nmine=c", "protocols", "nfs4")...).has("has changed since").has("mine=c")
	u.submit(edit, "labels", u.get(edit).find(`(?s)<textarea[^>]*>(.*)</textarea>`), "protocols", "nfs4", "inode_limit",
		"99999")
	u.post(http.StatusUnprocessableEntity, "/volumes/web/resize", "size_bytes", "+4Mi").has("without a sign")

	if got := must(a.Client.Volume(ctx, "web")); !maps.Equal(got.Labels, labels) || got.InodeLimit != 99_999 ||
		got.SizeBytes != 8<<20 {
		t.Errorf("the appliance has %+v", got)
	}
}

func TestAFormDoesNotUndoAChangeMadeWhileItWasOpen(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "web", Type: api.TypeFile, SizeBytes: 8 << 20}))
	u.submit("/new/pool", "name", "fast", "path", t.TempDir(), "overcommit", "1")

	const edit, resize = "/pools/fast/edit", "/volumes/web/resize"
	poolForm, resizeForm := u.get(edit).hidden(), u.get(resize).hidden()
	must(a.Client.UpdatePool(ctx, "fast", api.UpdatePool{Overcommit: new(3.0)}))
	must(a.Client.UpdateVolume(ctx, "web", api.UpdateVolume{SizeBytes: new(int64(64 << 20))}))
	u.post(http.StatusConflict, edit, append(poolForm, "overcommit", "1", "default", "on")...).has("has changed since")
	u.post(http.StatusConflict, resize, append(resizeForm, "size_bytes", "16Mi")...).has("has changed since")

	if pool := must(a.Client.Pool(ctx, "fast")); pool.Overcommit != 3 || pool.Default {
		t.Errorf("the pool is %+v", pool)
	}
	if size := must(a.Client.Volume(ctx, "web")).SizeBytes; size != 64<<20 {
		t.Errorf("the volume has %d bytes", size)
	}
}

func TestARecoveryWithProblemsIsAWarning(t *testing.T) {
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	const banner = `class="banner (\w+)"[^>]* id="notice"`
	if got := u.submit("/recover").find(banner); got != "good" {
		t.Errorf("a recovery without problems has a %s banner", got)
	}

	// A volume that the inventory doesn't know, and whose manifest is damaged.
	const id = "0123456789abcdef01234567"
	known := must(a.Client.CreateVolume(t.Context(), api.CreateVolume{
		Name: "db", Type: api.TypeBlock, SizeBytes: 8 << 20,
	}))
	dir := must(filepath.Glob(filepath.Join(a.DataDir, "pool", "*", known.ID)))[0]
	damaged := filepath.Join(filepath.Dir(dir), id)
	must(0, os.Mkdir(damaged, 0o700))
	manifest := filepath.Base(must(filepath.Glob(filepath.Join(dir, "*.json")))[0])
	must(0, os.WriteFile(filepath.Join(damaged, manifest), []byte("{"), 0o600))
	if got := u.submit("/recover").has(id).find(banner); got != "warning" {
		t.Errorf("a recovery with problems has a %s banner", got)
	}
}

func TestWhoMayChange(t *testing.T) {
	a := servertest.Start(t)
	db := must(a.Client.CreateVolume(t.Context(), api.CreateVolume{
		Name: "db", Type: api.TypeBlock, SizeBytes: 8 << 20, CHAP: true,
	}))
	token, _ := a.NewToken("eyes", api.RoleViewer)
	viewer, crossSite := signIn(t, a, token), signIn(t, a, a.Token)
	crossSite.header.Set("Sec-Fetch-Site", "cross-site")
	token, _ = a.NewToken("maker", api.RoleProvisioner)
	provisioner := signIn(t, a, token)
	nobody := &user{TB: t, server: a.URL, http: new(http.Client), header: http.Header{}}

	for _, pattern := range web.ChangePaths() {
		path := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(pattern, db.ID)
		viewer.post(http.StatusForbidden, path, "confirm", "db")
		crossSite.post(http.StatusForbidden, path, "confirm", "db")
		nobody.post(http.StatusOK, path, "confirm", "db").has("No token yet?")
		if regexp.MustCompile(`pool|token|adopt|purge|recover|nodes`).MatchString(pattern) {
			provisioner.post(http.StatusForbidden, path, "confirm", "db")
		}
	}
	viewer.do(http.StatusForbidden, http.MethodGet, "/volumes/db?secrets=shown", "")
	viewer.do(http.StatusForbidden, http.MethodGet, "/tokens", "")
	shown := viewer.get("/volumes/db").lacks("/delete").lacks("/allow")
	policy := shown.response.Header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}

	token, _ = a.NewToken("plugin", api.RoleNode)
	nobody.post(http.StatusForbidden, "/sign-in", "token", token).lacks(token)
	nobody.post(http.StatusUnauthorized, "/sign-in", "token", "wrong")
	nobody.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	cookie := nobody.post(http.StatusSeeOther, "/sign-in", "token", a.Token).response.Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode || strings.Contains(cookie.Value, a.Token) {
		t.Errorf("the cookie is %v", cookie)
	}
}

func TestSearchSortAndPages(t *testing.T) {
	a := servertest.Start(t)
	const claim = "<img src=x>"
	for i := range 52 {
		request := api.CreateVolume{Name: fmt.Sprintf("v%02d", i), Type: api.TypeBlock, SizeBytes: int64(1+i) << 20}
		if i == 7 {
			request.Labels = map[string]string{api.LabelClaimName: claim, api.LabelClaimNamespace: "shop"}
		}
		must(a.Client.CreateVolume(t.Context(), request))
	}
	u := signIn(t, a, a.Token)
	first := u.get("/volumes").has(">v49<").lacks(">v50<")
	u.get(first.find(`rel="next" href="([^"]+)"`)).has(">v51<").lacks(">v49<").lacks(`rel="next"`)
	bySize := u.get(first.find(`href="([^"]+)">Size`))
	if got := u.get(bySize.find(`href="([^"]+)">Size`)).find(`class="name" href="[^"]+">(\w+)`); got != "v51" {
		t.Errorf("the largest volume is %s", got)
	}
	u.get("/volumes?search=" + url.QueryEscape(claim)).has("shop/" + claim).lacks(claim).lacks(">v08<")
}
