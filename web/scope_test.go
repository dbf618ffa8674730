package web_test

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/web"
)

// refusedToScopes lists the pages and forms that a scoped token may not use, whatever its role.
var refusedToScopes = strings.Fields(`
	/pools /new/pool /pools/{pool}/edit /pools/{pool}/remove /recover /new/adopted
	/pools/{pool}/drain /volumes/{volume}/move /volumes/{volume}/export /new/import
	/tokens /new/token /tokens/{token}/revoke
	/receivers /new/receiver /receivers/{receiver}/test /receivers/{receiver}/remove
	/peers /new/peer /peers/{peer}/edit /peers/{peer}/delete-rule /peers/{peer}/remove /replications /new/replication
	/replications/{volume}/sync /replications/{volume}/delete /replications/{volume}/promote
	/groups /new/group /groups/{group}/add /groups/{group}/remove /groups/{group}/delete
	/users /new/user /users/{user}/edit /users/{user}/delete
	/new/schedule /schedules/{schedule}/edit /schedules/{schedule}/run /schedules/{schedule}/pause
	/schedules/{schedule}/resume /schedules/{schedule}/delete
	/backup-targets /new/backup-target /backup-targets/{target}/edit /backup-targets/{target}/verify
	/backup-targets/{target}/restore /backup-targets/{target}/restore-settings /backup-targets/{target}/remove
`)

// scopedAddresses gives addresses for each of the other pages and forms, with the placeholders of [servertest.Team]. An
// empty list stands for the pattern itself.
var scopedAddresses = map[string][]string{
	"/{$}": {"/"}, "/volumes": nil, "/trash": nil, "/protection": {"/protection", "/protection?only=unprotected"},
	"/nodes": nil, "/schedules": nil, "/schedules/{schedule}": {"/schedules/nightly"}, "/backups": nil,
	"/new/volume": nil, "/new/snapshots": nil, "/access": {"/access?client=198.51.100.7"},
	"/events":    {"/events", "/events?volume={volume}"},
	"/jobs":      {"/jobs", "/jobs?volume={volume}"},
	"/clients":   {"/clients", "/clients?volume={volume}"},
	"/snapshots": {"/snapshots", "/snapshots?volume={volume}"},
	"/new/clone": {"/new/clone?volume={volume}", "/new/clone?snapshot={snapshot}", "/new/clone?snapshot={orphan}"},

	"/volumes/{volume}":        {"/volumes/{volume}?secrets=1"},
	"/volumes/{volume}/deny":   {"/volumes/{volume}/deny?who=198.51.100.7"},
	"/volumes/{volume}/resize": nil, "/volumes/{volume}/edit": nil, "/volumes/{volume}/clear-fault": nil,
	"/volumes/{volume}/rotate": nil, "/volumes/{volume}/allow": nil, "/volumes/{volume}/snapshot": nil,
	"/volumes/{volume}/delete": nil, "/volumes/{volume}/backup": nil,
	"/volumes/{volume}/limits": nil, "/volumes/{volume}/rename": nil,
	"/trash/{volume}/undelete": {"/trash/{trashed}/undelete"},
	"/trash/{volume}/purge":    {"/trash/{trashed}/purge"},

	"/snapshots/{snapshot}":      {"/snapshots/{snapshot}?secrets=1", "/snapshots/{orphan}"},
	"/snapshots/{snapshot}/hold": nil, "/snapshots/{snapshot}/release": nil, "/snapshots/{snapshot}/restore": nil,
	"/snapshots/{snapshot}/delete": nil, "/jobs/{job}/cancel": nil, "/nodes/{node}/remove": nil,
	"/backups/{backup}/restore": nil, "/backups/{backup}/delete": nil,
}

func (u *user) try(method, path, body string) (status int, source string) {
	request := must(http.NewRequest(method, u.server+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response := must(u.http.Do(request))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func TestAScopedTokenOnEveryPage(t *testing.T) {
	t.Parallel()
	for _, pattern := range slices.Concat(web.PagePaths(), web.ChangePaths()) {
		if _, known := scopedAddresses[pattern]; !known && !slices.Contains(refusedToScopes, pattern) {
			t.Errorf("this test does not know how %s is scoped; add it to refusedToScopes or scopedAddresses", pattern)
		}
	}
	a, repository := servertest.Start(t, "--restic", restictest.Newer(t)), restictest.Init(t)
	must(a.Client.AddBackupTarget(t.Context(), api.AddBackupTarget{
		Name: "usb", Repository: repository, Password: restictest.Password,
		BackupTargetSettings: api.BackupTargetSettings{SkipSettings: true},
	}))
	ours, theirs := a.NewTeam("ours", "192.0.2.1"), a.NewTeam("theirs", "192.0.2.2")
	ours.BackUp("usb")
	theirs.BackUp("usb")
	must(a.Client.CreateSchedule(t.Context(), api.CreateSchedule{Name: "nightly", Paused: true,
		ScheduleSettings: api.ScheduleSettings{Every: "1d", Volumes: []string{"ours-db", "theirs-db"}}}))
	u, before := signIn(t, a, ours.Token), theirs.State()
	anyName, link := regexp.MustCompile(`\{\w+\}`), regexp.MustCompile(`href="(/[^"?]*)`)
	var refused []string
	for _, pattern := range refusedToScopes {
		refused = append(refused, anyName.ReplaceAllString(pattern, "[^/]+"))
		u.do(http.StatusForbidden, http.MethodGet, anyName.ReplaceAllString(pattern, "x"), "").has("is scoped to")
		if slices.Contains(web.ChangePaths(), pattern) {
			u.post(http.StatusForbidden, anyName.ReplaceAllString(pattern, "x")).has("is scoped to")
		}
	}
	isRefused := regexp.MustCompile("^(" + strings.Join(refused, "|") + ")$").MatchString

	for pattern, addresses := range scopedAddresses {
		if addresses == nil {
			addresses = []string{pattern}
		}
		for _, address := range addresses {
			own := u.get(servertest.Fill(address, ours.IDs)).source
			if leak := theirs.Leak(own); leak != "" {
				t.Errorf("%s shows %q", address, leak)
			}
			for _, match := range link.FindAllStringSubmatch(own, -1) {
				if isRefused(match[1]) {
					t.Errorf("%s links to %s, which refuses the token", address, match[1])
				}
			}
			if foreign := servertest.Fill(address, theirs.IDs); foreign != address {
				const body = "confirm=theirs-db&name=x&as=x&who=203.0.113.1&size_bytes=2MiB&target=usb"
				_, shown := u.try(http.MethodGet, foreign, "")
				status, answer := u.try(http.MethodPost, foreign, body)
				if status == http.StatusOK || pattern != "/nodes/{node}/remove" &&
					strings.Contains(shown+answer, "theirs") {
					t.Errorf("%s gave %d, or shows the other team's object:\n%s", foreign, status, shown+answer)
				}
			}
		}
	}
	u.post(http.StatusNotFound, "/new/snapshots", "volume", "ours-db theirs-db", "name", "both")
	require.Equal(t, before, theirs.State())
}

func TestATokensLimitsFromItsFormToTheEndOfItsSession(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	admin := signIn(t, a, a.Token)
	create := func(name, lifetime string) string {
		return admin.submit("/new/token", "name", name, "role", "provisioner", "scope", "team=a", "quota_bytes",
			"3 MiB",
			"expires_in", lifetime).has("team=a").has("3 MiB").find(`(stowage_[a-z0-9]{40,})`)
	}
	u := signIn(t, a, create("long", "90d"))
	u.submit("/new/volume", "name", "db", "type", "block", "size_bytes", "2MiB").has("team")
	u.post(http.StatusInsufficientStorage, "/new/volume", "name", "more", "type", "block", "size_bytes", "2MiB").
		has("quota of 3 MiB")
	u.get("/").has("2 MiB of 3 MiB")

	// On a slow machine the token may expire before it has signed in, and then a longer-lived one is tried.
	for _, lifetime := range []string{"2s", "10s", "60s"} {
		secret := create("short-"+lifetime, lifetime)
		if _, source := u.try(http.MethodPost, "/sign-in", "token="+secret); !strings.Contains(source, "Sign out") {
			continue
		}
		await.Until(t, "the session has ended", func() bool { return !strings.Contains(u.get("/").source, "Sign out") })
		u.post(http.StatusUnauthorized, "/sign-in", "token", secret).has("expired at")
		return
	}
	t.Fatal("no token could sign in")
}
