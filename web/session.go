package web

import (
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/server/auth"
)

const (
	cookieName      = "stowage_session"
	sessionLifetime = 12 * time.Hour
	// sessionsPerToken is a limit for each token, so that a viewer can't sign an admin out.
	sessionsPerToken = 100
)

// session is one browser's sign-in. The cookie holds a random key, never the token.
type session struct {
	token  string
	ends   time.Time
	notice atomic.Pointer[notice] // For the next page.
}

// notice is the outcome of a change. It is shown once, on the next page.
type notice struct {
	Text     string
	Problems []string // What failed or needs attention. With any, the banner is a warning.
	Secret   string
}

// sessions lives in memory: a restart signs everyone out.
type sessions struct {
	now func() time.Time

	mu    sync.Mutex // Guards byKey.
	byKey map[string]*session
}

func newSessions(now func() time.Time) *sessions {
	return &sessions{now: now, byKey: map[string]*session{}}
}

// begin creates a session. It also drops expired sessions, and the token's oldest session if it has too many.
func (s *sessions) begin(token string) (key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	count, oldest := 0, ""
	for key, session := range s.byKey {
		if now.After(session.ends) {
			delete(s.byKey, key)
		} else if session.token == token {
			if count++; oldest == "" || session.ends.Before(s.byKey[oldest].ends) {
				oldest = key
			}
		}
	}
	if count >= sessionsPerToken {
		delete(s.byKey, oldest)
	}
	key = rand.Text()
	s.byKey[key] = &session{token: token, ends: now.Add(sessionLifetime)}
	return key
}

func (s *sessions) find(r *http.Request) *session {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if session := s.byKey[cookie.Value]; session != nil && !s.now().After(session.ends) {
		return session
	}
	return nil
}

func (s *sessions) end(r *http.Request) {
	if cookie, err := r.Cookie(cookieName); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.byKey, cookie.Value)
	}
}

func (s *Site) setCookie(w http.ResponseWriter, r *http.Request, key string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: key, Path: s.config.ExternalURL.prefix + "/", MaxAge: maxAge,
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: s.browserUsesTLS(r),
	})
}

func (s *Site) showSignIn(w http.ResponseWriter, r *http.Request) {
	(&visit{Request: r, w: w, site: s}).render("sign-in", "Sign in", "")
}

func (s *Site) signIn(w http.ResponseWriter, r *http.Request) {
	token := trimPasted(r.PostFormValue("token"))
	caller, err := s.config.Tokens.Authenticate(r.Context(), token, peer(r))
	if err == nil {
		err = caller.Check(auth.Read)
	}
	if err != nil {
		problem := s.problemOf(r, err)
		(&visit{Request: r, w: w, site: s}).renderAs(problem.Status, "sign-in", "Sign in", problem.Detail)
		return
	}
	s.sessions.end(r)
	s.setCookie(w, r, s.sessions.begin(token), int(sessionLifetime.Seconds()))
	s.redirect(w, r, "/")
}

func (s *Site) signOut(w http.ResponseWriter, r *http.Request) {
	s.sessions.end(r)
	s.setCookie(w, r, "", -1)
	s.redirect(w, r, "/sign-in")
}
