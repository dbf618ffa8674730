// Package web is the appliance's web UI. It uses html/template and embedded assets, and loads nothing from other hosts.
//
// Each page is rendered on the server, charts included, and every change is a plain form. The one
// script refreshes the parts of a page that are marked live, and runs the copy buttons.
package web

import (
	"context"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/notify"
	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/schedule"
	"stowage.dev/stowage/server/storage"
	"stowage.dev/stowage/server/transfer"
)

//go:embed assets templates
var files embed.FS

const (
	maxFormBytes = 256 << 10
	callTimeout  = time.Minute
	rowsPerPage  = 50

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// Config holds what the pages show and change.
type Config struct {
	Storage     *storage.Storage
	Notify      *notify.Service
	Schedules   *schedule.Service
	Backups     *backup.Service
	Replication *replicate.Service
	Transfers   *transfer.Service
	Tokens      *auth.Tokens
	Access      *access.Table
	Logger      *slog.Logger
	Version     string
	ApplianceID string

	ExternalURL ExternalURL
	Failover    func() *api.Failover // Nil, or returns nil, without --standby.
}

// Site serves the pages.
type Site struct {
	config    Config
	handler   http.Handler
	sessions  *sessions
	history   *history
	memory    memory
	templates func() *template.Template // Parses them on first use.

	sampledAt time.Time // Used only by Sample.
}

// New returns the site. Call Sample to feed its charts.
func New(config Config) *Site {
	s := &Site{config: config, history: newHistory(), sampledAt: time.Now()}
	s.sessions = newSessions(config.ApplianceID, time.Now)
	s.templates = sync.OnceValue(func() *template.Template { return parseTemplates(config.ExternalURL.prefix) })
	s.memory = newMemory()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /assets/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "assets/"+r.PathValue("file"))
	})
	mux.HandleFunc("GET /sign-in", s.showSignIn)
	mux.Handle("POST /sign-in", http.MaxBytesHandler(http.HandlerFunc(s.signIn), maxSignInBytes))
	mux.HandleFunc("POST /sign-out", s.signOut)
	for _, p := range s.pages() {
		mux.Handle("GET "+p.path, s.guard(p.path, p.needs, p.show))
	}
	for _, c := range s.changes() {
		mux.Handle("GET "+c.path, s.guard(c.path, c.needs, c.show))
		mux.Handle("POST "+c.path, s.guard(c.path, c.needs, c.submit))
	}
	mux.Handle("/", s.guard("/", auth.Read, func(*visit) error {
		return api.Errorf(api.CodeNotFound, "there is no such page; start again from the overview")
	}))
	s.handler = config.ExternalURL.crossOriginProtection().Handler(http.MaxBytesHandler(mux, maxFormBytes))
	return s
}

// page is a route that changes nothing.
type page struct {
	path  string
	needs auth.Action
	show  func(*visit) error
}

func (s *Site) pages() []page {
	return []page{
		{"/{$}", auth.Read, s.overview},
		{"/volumes", auth.Read, s.volumeList},
		{"/volumes/{volume}", auth.Read, s.volumePage},
		{"/volumes/{volume}/export", auth.ExportVolume, s.exportVolume},
		{"/trash", auth.Read, s.trashList},
		{"/snapshots", auth.Read, s.snapshotList},
		{"/snapshots/{snapshot}", auth.Read, s.snapshotPage},
		{"/protection", auth.Read, s.protectionList},
		{"/schedules", auth.Read, s.scheduleList},
		{"/schedules/{schedule}", auth.Read, s.schedulePage},
		{"/replications", auth.Read, s.replicationList},
		{"/peers", auth.Read, s.peerList},
		{"/backups", auth.Read, s.backupList},
		{"/backup-targets", auth.Read, s.backupTargetList},
		{"/pools", auth.Read, s.poolList},
		{"/clients", auth.Read, s.clientList},
		{"/nodes", auth.Read, s.nodeList},
		{"/groups", auth.Read, s.groupList},
		{"/users", auth.Read, s.userList},
		{"/access", auth.Read, s.accessList},
		{"/events", auth.Read, s.eventList},
		{"/receivers", auth.ManageReceivers, s.receiverList},
		{"/jobs", auth.Read, s.jobList},
		{"/tokens", auth.ManageTokens, s.tokenList},
	}
}

// changes lists every route that changes the appliance. Nothing under /volumes has a fixed second
// segment, since any word may be a volume's name.
func (s *Site) changes() []change {
	return []change{
		{"/new/volume", auth.CreateVolume, s.createVolume},
		{"/new/clone", auth.CreateVolume, s.cloneVolume},
		{"/new/import", auth.ImportPath, s.importVolume},
		{"/new/adopted", auth.AdoptVolume, s.adoptVolume},
		{"/volumes/{volume}/resize", auth.UpdateVolume, s.resizeVolume},
		{"/volumes/{volume}/edit", auth.UpdateVolume, s.editVolume},
		{"/volumes/{volume}/limits", auth.UpdateVolume, s.limitVolume},
		{"/volumes/{volume}/rename", auth.UpdateVolume, s.renameVolume},
		{"/volumes/{volume}/move", auth.MoveVolume, s.moveVolume},
		{"/volumes/{volume}/clear-fault", auth.ClearFault, s.clearFault},
		{"/volumes/{volume}/rotate", auth.RotatePassword, s.rotatePassword},
		{"/volumes/{volume}/allow", auth.ChangeGrants, s.allow},
		{"/volumes/{volume}/deny", auth.ChangeGrants, s.deny},
		{"/volumes/{volume}/snapshot", auth.CreateSnapshot, s.createSnapshot},
		{"/volumes/{volume}/delete", auth.DeleteVolume, s.deleteVolume},
		{"/trash/{volume}/undelete", auth.UndeleteVolume, s.undeleteVolume},
		{"/trash/{volume}/purge", auth.PurgeVolume, s.purgeVolume},
		{"/new/snapshots", auth.CreateSnapshot, s.createSnapshotGroup},
		{"/snapshots/{snapshot}/hold", auth.CreateSnapshot, s.holdSnapshot},
		{"/snapshots/{snapshot}/release", auth.DeleteSnapshot, s.releaseSnapshot},
		{"/snapshots/{snapshot}/restore", auth.RestoreSnapshot, s.restoreSnapshot},
		{"/snapshots/{snapshot}/delete", auth.DeleteSnapshot, s.deleteSnapshot},
		{"/new/schedule", auth.ManageSchedules, s.createSchedule},
		{"/schedules/{schedule}/edit", auth.ManageSchedules, s.editSchedule},
		{"/schedules/{schedule}/run", auth.ManageSchedules, s.runSchedule},
		{"/schedules/{schedule}/pause", auth.ManageSchedules, s.pauseSchedule},
		{"/schedules/{schedule}/resume", auth.ManageSchedules, s.resumeSchedule},
		{"/schedules/{schedule}/delete", auth.ManageSchedules, s.deleteSchedule},
		{"/volumes/{volume}/backup", auth.CreateBackup, s.createBackup},
		{"/backups/{backup}/restore", auth.UseBackups, s.restoreBackup},
		{"/backups/{backup}/delete", auth.UseBackups, s.deleteBackup},
		{"/new/replication", auth.ManageReplication, s.createReplication},
		{"/replications/{volume}/sync", auth.ManageReplication, s.syncReplication},
		{"/replications/{volume}/delete", auth.ManageReplication, s.deleteReplication},
		{"/replications/{volume}/promote", auth.Promote, s.promoteVolume},
		{"/new/peer", auth.ManagePeers, s.addPeer},
		{"/peers/{peer}/edit", auth.ManagePeers, s.editPeer},
		{"/peers/{peer}/delete-rule", auth.ManageReplication, s.deleteReplicationRule},
		{"/peers/{peer}/remove", auth.ManagePeers, s.removePeer},
		{"/new/backup-target", auth.ManageBackups, s.addBackupTarget},
		{"/backup-targets/{target}/edit", auth.ManageBackups, s.editBackupTarget},
		{"/backup-targets/{target}/verify", auth.ManageBackups, s.verifyBackups},
		{"/backup-targets/{target}/restore", auth.ManageBackups, s.restoreAllBackups},
		{"/backup-targets/{target}/restore-settings", auth.ManageBackups, s.restoreSettings},
		{"/backup-targets/{target}/remove", auth.ManageBackups, s.removeBackupTarget},
		{"/jobs/{job}/cancel", auth.CancelJob, s.cancelJob},
		{"/new/pool", auth.ManagePools, s.addPool},
		{"/pools/{pool}/edit", auth.ManagePools, s.editPool},
		{"/pools/{pool}/drain", auth.ManagePools, s.drainPool},
		{"/pools/{pool}/remove", auth.ManagePools, s.removePool},
		{"/recover", auth.Recover, s.recoverInventory},
		{"/new/receiver", auth.ManageReceivers, s.addReceiver},
		{"/receivers/{receiver}/test", auth.ManageReceivers, s.testReceiver},
		{"/receivers/{receiver}/remove", auth.ManageReceivers, s.removeReceiver},
		{"/new/group", auth.ManageGroups, s.createGroup},
		{"/groups/{group}/add", auth.ManageGroups, s.addMembers},
		{"/groups/{group}/remove", auth.ManageGroups, s.removeMember},
		{"/groups/{group}/delete", auth.ManageGroups, s.deleteGroup},
		{"/new/user", auth.ManageUsers, s.createUser},
		{"/users/{user}/edit", auth.ManageUsers, s.editUser},
		{"/users/{user}/delete", auth.ManageUsers, s.deleteUser},
		{"/nodes/{node}/remove", auth.RemoveNode, s.removeNode},
		{"/new/token", auth.ManageTokens, s.createToken},
		{"/tokens/{token}/revoke", auth.ManageTokens, s.revokeToken},
	}
}

func (s *Site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	s.handler.ServeHTTP(w, r)
}

// visit is one request from a signed-in user.
type visit struct {
	*http.Request
	ctx     context.Context // Carries the token's name and scope.
	w       http.ResponseWriter
	site    *Site
	caller  auth.Caller
	session *session
	// download, if a page sets it, writes the reply after the page has given up its memory and its time limit.
	download func() error
}

// guard checks the session's token at each request, so that its revocation or expiry signs its users out.
func (s *Site) guard(path string, needs auth.Action, handle func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Request: r, w: w, site: s, session: s.sessions.find(r)}
		if v.session == nil {
			s.askToSignIn(w, r)
			return
		}
		ctx := r.Context()
		if r.Method == http.MethodPost {
			// A second click makes the browser drop the first request, whose change must not stop halfway.
			ctx = context.WithoutCancel(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		var err error
		v.caller, err = s.config.Tokens.Authenticate(ctx, v.session.token, peer(r))
		if api.CodeOf(err) == api.CodeUnauthenticated {
			s.endSession(w, r)
			s.askToSignIn(w, r)
			return
		}
		if err == nil {
			err = v.caller.Admit(needs, slices.Contains(scopedPaths, path))
		}
		if err == nil {
			v.ctx = v.caller.Context(ctx)
			err = s.memory.run(v, handle)
		}
		if err == nil && v.download != nil {
			err = v.download()
		}
		if err != nil {
			problem := s.problemOf(r, err)
			v.renderAs(problem.Status, "problem", problem.Title, problem)
		}
	})
}

func peer(r *http.Request) netip.Addr {
	address, _ := netip.ParseAddrPort(r.RemoteAddr)
	return address.Addr().Unmap()
}

// problemOf returns the error to show to the user. The text of an unexpected error goes only to the log.
func (s *Site) problemOf(r *http.Request, err error) *api.Error {
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return problem
	}
	if r.Context().Err() == nil {
		s.config.Logger.Error("a page failed", "route", r.Pattern, "error", err)
	}
	return api.Errorf(api.CodeInternal, "the appliance failed on this page; its log has the details")
}
