package web

import (
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"stowage.dev/stowage/server/auth"
)

const maxNextBytes = 4096

type signInData struct {
	Next   string // The page that was asked for.
	Unsent bool   // A form was sent without a session, and was not applied.
	Error  string
}

func signInDataOf(r *http.Request) signInData {
	return signInData{Next: localAddress(r.FormValue("next")), Unsent: r.FormValue("unsent") != ""}
}

// localAddress returns address if it is a page of the web UI, and otherwise the overview's. A link to the sign-in page
// must not be able to send its user on to another site.
func localAddress(address string) string {
	path, _, _ := strings.Cut(address, "?")
	if len(address) > maxNextBytes || !strings.HasPrefix(path, "/") || strings.Contains(path, "//") ||
		strings.Contains(path, "..") || strings.Contains(path, `\`) || strings.ContainsFunc(address, unicode.IsControl) {
		return "/"
	}
	return address
}

// askToSignIn sends a browser without a session to the sign-in page, which brings it back afterwards.
func (s *Site) askToSignIn(w http.ResponseWriter, r *http.Request) {
	query := url.Values{}
	if next := localAddress(r.URL.RequestURI()); next != "/" {
		query.Set("next", next)
	}
	if r.Method == http.MethodPost {
		query.Set("unsent", "1")
	}
	s.redirect(w, r, (&url.URL{Path: "/sign-in", RawQuery: query.Encode()}).String())
}

func (s *Site) showSignIn(w http.ResponseWriter, r *http.Request) {
	(&visit{Request: r, w: w, site: s}).render("sign-in", "Sign in", signInDataOf(r))
}

func (s *Site) signIn(w http.ResponseWriter, r *http.Request) {
	token, data := trimPasted(r.PostFormValue("token")), signInDataOf(r)
	caller, err := s.config.Tokens.Authenticate(r.Context(), token, peer(r))
	if err == nil {
		err = caller.Check(auth.Read)
	}
	if err != nil {
		problem := s.problemOf(r, err)
		data.Error = problem.Detail
		(&visit{Request: r, w: w, site: s}).renderAs(problem.Status, "sign-in", "Sign in", data)
		return
	}
	s.sessions.end(r)
	s.setCookie(w, r, s.sessions.begin(token), int(sessionLifetime.Seconds()))
	s.redirect(w, r, data.Next)
}

func (s *Site) endSession(w http.ResponseWriter, r *http.Request) {
	s.sessions.end(r)
	s.setCookie(w, r, "", -1)
}

func (s *Site) signOut(w http.ResponseWriter, r *http.Request) {
	s.endSession(w, r)
	s.redirect(w, r, "/sign-in")
}
