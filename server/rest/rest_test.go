package rest_test

import (
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/servertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type answer struct {
	status  int
	header  http.Header
	body    string
	problem api.Error
}

// send makes the call "METHOD PATH [BODY]", and checks that a failure is a whole problem.
func send(t *testing.T, a *servertest.Appliance, token, call string, headers ...string) answer {
	t.Helper()
	words := append(strings.SplitN(call, " ", 3), "")
	request := must(http.NewRequestWithContext(t.Context(), words[0], a.URL+words[1], strings.NewReader(words[2])))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	got := answer{status: response.StatusCode, header: response.Header, body: string(must(io.ReadAll(response.Body)))}
	if got.status >= http.StatusBadRequest && got.status != http.StatusRequestHeaderFieldsTooLarge {
		err := json.Unmarshal([]byte(got.body), &got.problem)
		if p := got.problem; err != nil || p.Status != got.status || p.Code == "" || p.Title == "" ||
			p.Detail == "" || len(got.body) > 2048 ||
			got.header.Get("Content-Type") != "application/problem+json" {
			t.Errorf("%.80s: %d is no problem document: %s %.300s", call, got.status, got.header.Get("Content-Type"),
				got.body)
		}
	}
	return got
}

func TestEveryFailureIsAProblemWithAStableCode(t *testing.T) {
	a := servertest.Start(t)
	const create = "POST /api/v1/volumes "
	for _, test := range []struct {
		call   string
		status int
		code   api.Code
		field  string
	}{
		{"GET /api/v1/volumes/absent", 404, api.CodeNotFound, ""},
		{"GET /api/v1/volumes/", 404, api.CodeInvalid, ""},
		{"GET /api/v2/volumes/absent", 404, api.CodeInvalid, ""},
		{"PUT /api/v1/volumes", 405, api.CodeInvalid, ""},
		{"GET /api/v1/volumes?limit=1001", 422, api.CodeInvalid, "limit"},
		{"GET /api/v1/volumes?limit=many", 422, api.CodeInvalid, "limit"},
		{"GET /api/v1/volumes?cursor=x", 422, api.CodeInvalid, "cursor"},
		{"GET /api/v1/volumes?delted=true", 422, api.CodeInvalid, "delted"},
		{"DELETE /api/v1/volumes/db/grants", 422, api.CodeInvalid, "who"},
		{create, 400, api.CodeInvalid, ""},
		{create + `{"name":`, 400, api.CodeInvalid, ""},
		{create + `null`, 422, api.CodeInvalid, ""},
		{create + strings.Repeat("[", 20_000), 400, api.CodeInvalid, ""},
		{create + `{"name":"db","sise":1}`, 422, api.CodeInvalid, "sise"},
		{create + `{"name":"db","size_bytes":"10GiB"}`, 422, api.CodeInvalid, "size_bytes"},
		{create + `{"name":"db","grants":[` + strings.Repeat("1,", 10_000) + `1]}`, 422, api.CodeInvalid, "grants[0]"},
		{create + `{"name":"` + strings.Repeat("a", 1<<20) + `"}`, 413, api.CodeTooLarge, ""},
		{"GET /api/v1/volumes/" + strings.Repeat("a", 64<<10), 431, "", ""},
	} {
		if got := send(t, a, a.Token, test.call); got.status != test.status || got.problem.Code != test.code ||
			got.problem.Field != test.field {
			t.Errorf("%.80s: %d %s; want %d %s at %q", test.call, got.status, got.body, test.status, test.code,
				test.field)
		}
	}
	got := send(t, a, a.Token, create+"name=db", "Content-Type: application/x-www-form-urlencoded")
	if !strings.Contains(got.body, "must be JSON") {
		t.Errorf("a form: %s", got.body)
	}
}

func TestBadNamesAndSizesLeaveNothingBehind(t *testing.T) {
	a := servertest.Start(t)
	pool := must(a.Client.Pools(t.Context(), api.Paging{})).Items[0].Path
	before := listFiles(t, pool)
	for _, kind := range []string{"block", "file"} {
		var bodies []string
		for _, name := range []string{"../up", "", `a\nb`, `db\n`, strings.Repeat("a", 400), "-db",
			"0123456789abcdef01234567", `a\u0000`} {
			bodies = append(bodies, `"name":"`+name+`","size_bytes":1048576`)
		}
		for _, size := range []string{"0", "-1", `"ten"`, "1.5", "9223372036854775807", "9223372036854775808",
			"1e400"} {
			bodies = append(bodies, `"name":"db","size_bytes":`+size)
		}
		for _, body := range bodies {
			call := `POST /api/v1/volumes {"type":"` + kind + `",` + body + "}"
			if got := send(t, a, a.Token, call); got.problem.Code != api.CodeInvalid {
				t.Errorf("%.80s: %d %s", body, got.status, got.body)
			}
		}
	}
	volumes := must(a.Client.Volumes(t.Context(), api.VolumeFilter{})).Items
	if after := listFiles(t, pool); len(volumes) > 0 || after != before {
		t.Errorf("the inventory holds %v, and the pool went from %s to %s", volumes, before, after)
	}
}

func TestANodeRegistersFromItsConnectionWhateverHeadersSay(t *testing.T) {
	a := servertest.Start(t)
	got := send(t, a, a.Token, "PUT /api/v1/nodes/worker-1.example.com {}", "X-Forwarded-For: 192.0.2.9")
	if !strings.Contains(got.body, `"addresses":["127.0.0.1"]`) {
		t.Errorf("got %s", got.body)
	}
}

func TestAChangeNamesItsToken(t *testing.T) {
	a := servertest.Start(t)
	_, robot := a.NewToken("robot", api.RoleProvisioner)
	must(robot.CreateVolume(t.Context(), api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
	events := must(client.All(func(paging api.Paging) (api.Page[api.Event], error) {
		return a.Client.Events(t.Context(), api.EventFilter{Paging: paging, Volume: "db"})
	}))
	if len(events) != 1 || events[0].Token != "robot" {
		t.Errorf("got %+v", events)
	}
}

func listFiles(t *testing.T, dir string) (paths string) {
	t.Helper()
	must(0, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		paths += path + "\n"
		return err
	}))
	return paths
}
