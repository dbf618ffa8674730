package rest_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

const (
	everyone     = "admin provisioner node viewer replica"
	peers        = "admin replica"
	readers      = "admin provisioner viewer"
	provisioners = "admin provisioner"
	nodes        = "admin node"
	admins       = "admin"
)

// rolesByCall is written apart from the routes, as docs/security.md has it. It has each operation of the
// OpenAPI document, and the calls whose arguments raise the role that they take.
var rolesByCall = map[string]string{
	"GET /info": everyone,

	"GET /volumes":                 readers,
	"GET /volumes/{volume}":        readers,
	"GET /snapshots":               readers,
	"GET /snapshots/{snapshot}":    readers,
	"GET /snapshot-groups/{group}": readers,
	"GET /pools":                   readers,
	"GET /pools/{pool}":            readers,
	"GET /nodes":                   readers,
	"GET /connections":             readers,
	"GET /events":                  readers,
	"GET /checkup":                 readers,

	"POST /volumes":                          provisioners,
	"PATCH /volumes/{volume}":                provisioners,
	"DELETE /volumes/{volume}":               provisioners,
	"POST /volumes/{volume}/undelete":        provisioners,
	"POST /volumes/{volume}/rotate-password": provisioners,
	"PUT /volumes/{volume}/grants":           provisioners,
	"DELETE /volumes/{volume}/grants":        provisioners,
	"POST /snapshots":                        provisioners,
	"DELETE /snapshots/{snapshot}":           provisioners,
	"POST /snapshots/{snapshot}/hold":        provisioners,
	"POST /snapshots/{snapshot}/release":     provisioners,
	"POST /snapshot-groups":                  provisioners,
	"DELETE /snapshot-groups/{group}":        provisioners,
	"POST /snapshots/{snapshot}/restore":     provisioners,
	"GET /volumes/{volume}?secrets=true":     provisioners,

	"POST /volumes/{volume}/move":   provisioners,
	"POST /volumes/{volume}/rename": provisioners,
	"POST /imports":                 admins,
	"POST /uploads":                 provisioners,
	"GET /volumes/{volume}/export":  provisioners,
	"POST /pools/{pool}/drain":      admins,

	"GET /groups":            readers,
	"GET /groups/{group}":    readers,
	"GET /access":            readers,
	"POST /groups":           provisioners,
	"PATCH /groups/{group}":  provisioners,
	"DELETE /groups/{group}": provisioners,

	"GET /users":           readers,
	"GET /users/{user}":    readers,
	"POST /users":          admins,
	"PATCH /users/{user}":  admins,
	"DELETE /users/{user}": admins,

	"PUT /nodes/{node}":                          nodes,
	"GET /nodes/{node}/volumes/{volume}":         nodes,
	"PUT /nodes/{node}/volumes/{volume}/content": nodes,

	"GET /backups":                                   readers,
	"GET /backups/{backup}":                          readers,
	"GET /backup-targets":                            readers,
	"GET /backup-targets/{target}":                   readers,
	"GET /backups?refresh=true":                      provisioners,
	"POST /backups":                                  provisioners,
	"POST /backups/restore":                          admins,
	"DELETE /backups/{backup}":                       admins,
	"GET /backups/{backup}/file":                     admins,
	"POST /backup-targets":                           admins,
	"PATCH /backup-targets/{target}":                 admins,
	"DELETE /backup-targets/{target}":                admins,
	"POST /backup-targets/{target}/verify":           admins,
	"POST /backup-targets/{target}/restore":          admins,
	"POST /backup-targets/{target}/restore-settings": admins,

	"GET /receivers":                  admins,
	"POST /receivers":                 admins,
	"GET /receivers/{receiver}":       admins,
	"POST /receivers/{receiver}/test": admins,
	"DELETE /receivers/{receiver}":    admins,

	"GET /schedules":                              readers,
	"GET /schedules/{schedule}":                   readers,
	"POST /schedules":                             provisioners,
	"PATCH /schedules/{schedule}":                 provisioners,
	"DELETE /schedules/{schedule}":                provisioners,
	"POST /schedules/{schedule}/run":              provisioners,
	`POST /schedules {"name":"","backup_to":"x"}`: admins,

	"GET /peers":                       readers,
	"GET /peers/{peer}":                readers,
	"PUT /peers/{peer}":                admins,
	"DELETE /peers/{peer}":             admins,
	"PUT /peers/{peer}/rules":          provisioners,
	"DELETE /peers/{peer}/rules":       provisioners,
	"GET /replications":                readers,
	"GET /replications/{volume}":       readers,
	"POST /replications":               provisioners,
	"POST /replications/{volume}/sync": provisioners,
	"DELETE /replications/{volume}":    provisioners,
	"POST /volumes/{volume}/promote":   admins,

	"POST /replicas":                                      peers,
	"PUT /replicas/{volume}":                              peers,
	"POST /replicas/{volume}/transfers":                   peers,
	"POST /replicas/{volume}/transfers/{transfer}":        peers,
	"POST /replicas/{volume}/transfers/{transfer}/{part}": peers,

	"GET /jobs":               readers,
	"GET /jobs/{job}":         readers,
	"POST /jobs/{job}/cancel": provisioners,

	"POST /pools":                        admins,
	"PATCH /pools/{pool}":                admins,
	"DELETE /pools/{pool}":               admins,
	"POST /recover":                      admins,
	"GET /tokens":                        admins,
	"POST /tokens":                       admins,
	"DELETE /tokens/{token}":             admins,
	"POST /volumes/{volume}/purge":       admins,
	"POST /volumes/{volume}/clear-fault": admins,
	"DELETE /nodes/{node}":               admins,
	`POST /volumes {"name":"","adopt_path":"/absent"}`: admins,
}

func TestNoRoleDoesMoreThanItsOwnOnAnyRoute(t *testing.T) {
	a := servertest.Start(t)
	for route := range fetchDocument(t, a).operations() {
		if rolesByCall[route] == "" {
			t.Errorf("this test does not know who may call %s", route)
		}
	}
	calls := map[string]string{"GET /metrics": "admin provisioner node viewer"}
	absent := strings.NewReplacer("{volume}", "x", "{snapshot}", "x@y", "{group}", "x",
		"{pool}", "x", "{node}", "x", "{token}", "x", "{user}", "x",
		"{receiver}", "x",
		"{peer}", "x", "{transfer}", "x", "{part}", "data",
		"{job}", "x", "{schedule}", "x", "{backup}", "x", "{target}", "x")
	for call, roles := range rolesByCall {
		calls[strings.Replace(absent.Replace(call), " ", " "+api.Prefix, 1)] = roles
	}

	for _, role := range strings.Fields(everyone) {
		token, _ := a.NewToken(role, api.Role(role))
		for call, roles := range calls {
			got := send(t, a, token, call)
			allowed := slices.Contains(strings.Fields(roles), role)
			if allowed == (got.status == http.StatusForbidden) ||
				got.status == http.StatusUnauthorized || got.status >= http.StatusInternalServerError ||
				strings.Contains(got.body, "no route") {
				t.Errorf("%s as %s: %d %s", call, role, got.status, got.body)
			}
		}
	}
	for _, token := range []string{"", "wrong"} {
		for call := range calls {
			if got := send(t, a, token, call); got.status != http.StatusUnauthorized ||
				got.header.Get("WWW-Authenticate") == "" {
				t.Errorf("%s with the token %q: %d %s", call, token, got.status, got.body)
			}
		}
	}
	for _, call := range []string{"GET /healthz", "HEAD /healthz", "GET /readyz", "GET /openapi.json"} {
		if got := send(t, a, "", call); got.status != http.StatusOK {
			t.Errorf("%s with no token: %d", call, got.status)
		}
	}
}

func TestNoSecretReachesALogAMetricOrAViewer(t *testing.T) {
	a := servertest.Start(t)
	ctx := t.Context()
	viewer, _ := a.NewToken("viewer", api.RoleViewer)
	nodeToken, node := a.NewToken("node", api.RoleNode)
	must(node.RegisterNode(ctx, "worker", api.RegisterNode{IQN: "iqn.2026-12.test:worker"}))
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20, CHAP: true,
		Grants: []api.Grant{{Who: "node:worker"}}}))
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "web", Type: api.TypeFile, SizeBytes: 1 << 20}))
	must(a.Client.WaitForSnapshot(ctx,
		must(a.Client.CreateSnapshot(ctx, api.CreateSnapshot{Volume: "db", Name: "s"})), nil))
	chap := must(node.PublishedVolume(ctx, "worker", "db")).ISCSI.CHAP
	secrets := []string{a.Token, viewer, nodeToken, chap.Secret, chap.TargetSecret}
	secrets = append(secrets, must(a.Client.CreateUser(ctx, api.CreateUser{Name: "alice", UID: 1001})).Password)
	if _, err := node.PublishedVolume(ctx, "worker", "web"); api.CodeOf(err) != api.CodeNotFound {
		t.Errorf("a node read a volume that is not published to it: %v", err)
	}

	seen := send(t, a, "mistyped-"+viewer, "GET /metrics").body +
		send(t, a, a.Token, "DELETE /api/v1/tokens/"+viewer).body
	look := func() {
		for _, volume := range []string{"db", "web"} {
			present := strings.NewReplacer("GET ", "GET "+api.Prefix, "{volume}", volume, "{snapshot}", "db@s",
				"{pool}", "default", "{node}", "worker", "{user}", "alice")
			for call := range rolesByCall {
				if strings.HasPrefix(call, "GET ") {
					seen += send(t, a, viewer, present.Replace(call)).body
				}
			}
		}
		seen += send(t, a, viewer, "GET /api/v1/volumes?deleted=true").body + send(t, a, viewer, "GET /metrics").body
	}
	look()
	must(a.Client.Deny(ctx, "db", "node:worker"))
	must(0, a.Client.DeleteVolume(ctx, "db"))
	look()
	seen += a.Log()

	if !strings.Contains(seen, `"user":"`+chap.User) ||
		!strings.Contains(seen, `stowage_volume_size_bytes{volume="db"}`) {
		t.Error("the viewer saw too little for this test to show anything")
	}
	for i, secret := range secrets {
		if at := strings.Index(seen, secret); at >= 0 {
			t.Errorf("secret %d is empty, or shows after %q", i, seen[max(0, at-200):at])
		}
	}
}
