package web

import (
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
)

const (
	// nonceField is the hidden input that tells one showing of a form from another.
	nonceField = "nonce"
	// repeatWindow is how long the outcome of a form answers its repeats. It is short, since that may hold a secret.
	repeatWindow          = time.Minute
	submissionsPerSession = 16
)

// outcome is what a successful change leads to.
type outcome struct {
	notice notice
	next   string // The page to go to.
}

// submission is one sending of a form. A double click sends it twice, and the browser shows only the second reply.
type submission struct {
	key     [sha256.Size]byte
	at      time.Time
	lock    chan struct{} // Holds a value while a request handles the submission.
	outcome *outcome      // Guarded by lock. It is nil until the change has succeeded.
}

// submissions holds a session's latest submissions.
type submissions struct {
	mu     sync.Mutex
	latest []*submission
}

// of returns the submission that v repeats, or a new one.
func (s *submissions) of(v *visit) *submission {
	sent := &submission{
		key: sha256.Sum256([]byte(v.URL.RequestURI() + " " + v.PostForm.Encode())),
		at:  time.Now(), lock: make(chan struct{}, 1),
	}
	if v.PostForm.Get(nonceField) == "" {
		return sent
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = slices.DeleteFunc(s.latest, func(old *submission) bool { return sent.at.Sub(old.at) > repeatWindow })
	for _, earlier := range s.latest {
		if earlier.key == sent.key {
			return earlier
		}
	}
	if s.latest = append(s.latest, sent); len(s.latest) > submissionsPerSession {
		s.latest = slices.Delete(s.latest, 0, 1)
	}
	return sent
}

// once calls apply, unless the same submission has succeeded already, and returns the outcome of that success.
func (s *submission) once(v *visit, apply func() (*outcome, error)) (*outcome, error) {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-v.ctx.Done():
		return nil, api.Errorf(api.CodeBusy, "this form was sent twice, and the first is still being applied")
	}
	var err error
	if s.outcome == nil {
		s.outcome, err = apply()
	}
	return s.outcome, err
}
