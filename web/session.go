package web

import (
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	sessionLifetime = 12 * time.Hour
	// sessionsPerToken is a limit for each token, so that a viewer can't sign an admin out.
	sessionsPerToken = 100
)

// session is one browser's sign-in. The cookie holds a random key, never the token.
type session struct {
	token  string
	ends   time.Time
	notice atomic.Pointer[notice] // For the next page.
	sent   submissions
}

// sessions lives in memory: a restart signs everyone out.
type sessions struct {
	now func() time.Time
	// cookieName holds the appliance's ID, because a browser shares its cookies among all ports of a host.
	cookieName string

	mu    sync.Mutex // Guards byKey.
	byKey map[string]*session
}

func newSessions(applianceID string, now func() time.Time) *sessions {
	return &sessions{now: now, cookieName: "stowage_session_" + applianceID, byKey: map[string]*session{}}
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
	cookie, err := r.Cookie(s.cookieName)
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
	if cookie, err := r.Cookie(s.cookieName); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.byKey, cookie.Value)
	}
}
