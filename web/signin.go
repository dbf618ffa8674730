package web

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

const maxNextBytes = 4096

// authenticator signs browsers in and out, and admits their requests to the other handlers.
type authenticator struct {
	tokens      *auth.Tokens
	sessions    *sessions
	memory      memory
	externalURL ExternalURL
	renderer    *renderer
}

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
		strings.Contains(path, "..") || strings.Contains(path, `\`) ||
		strings.ContainsFunc(address, unicode.IsControl) {
		return "/"
	}
	return address
}

// askToSignIn sends a browser without a session to the sign-in page, which brings it back afterwards.
func (a *authenticator) askToSignIn(w http.ResponseWriter, r *http.Request) {
	query := url.Values{}
	if next := localAddress(r.URL.RequestURI()); next != "/" {
		query.Set("next", next)
	}
	if r.Method == http.MethodPost {
		query.Set("unsent", "1")
	}
	a.renderer.redirect(w, r, (&url.URL{Path: "/sign-in", RawQuery: query.Encode()}).String())
}

func (a *authenticator) showSignIn(w http.ResponseWriter, r *http.Request) {
	(&visit{Request: r, w: w, renderer: a.renderer}).render("sign-in", "Sign in", signInDataOf(r))
}

func (a *authenticator) signIn(w http.ResponseWriter, r *http.Request) {
	token, data := trimPasted(r.PostFormValue("token")), signInDataOf(r)
	caller, err := a.tokens.Authenticate(r.Context(), token, peer(r))
	if err == nil {
		err = caller.Check(auth.Read)
	}
	if err != nil {
		problem := a.renderer.problemOf(r, err)
		data.Error = problem.Detail
		(&visit{Request: r, w: w, renderer: a.renderer}).renderAs(problem.Status, "sign-in", "Sign in", data)
		return
	}
	a.sessions.end(r)
	a.setCookie(w, r, a.sessions.begin(token), int(sessionLifetime.Seconds()))
	a.renderer.redirect(w, r, data.Next)
}

func (a *authenticator) endSession(w http.ResponseWriter, r *http.Request) {
	a.sessions.end(r)
	a.setCookie(w, r, "", -1)
}

func (a *authenticator) signOut(w http.ResponseWriter, r *http.Request) {
	a.endSession(w, r)
	a.renderer.redirect(w, r, "/sign-in")
}

func (a *authenticator) setCookie(w http.ResponseWriter, r *http.Request, key string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: a.sessions.cookieName, Value: key, Path: a.externalURL.prefix + "/", MaxAge: maxAge,
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: a.externalURL.browserUsesTLS(r),
	})
}

// guard checks the session's token at each request, so that its revocation or expiry signs its users out.
func (a *authenticator) guard(path string, needs auth.Action, handle func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Request: r, w: w, renderer: a.renderer, session: a.sessions.find(r)}
		if v.session == nil {
			a.askToSignIn(w, r)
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
		v.caller, err = a.tokens.Authenticate(ctx, v.session.token, peer(r))
		if api.CodeOf(err) == api.CodeUnauthenticated {
			a.endSession(w, r)
			a.askToSignIn(w, r)
			return
		}
		if err == nil {
			err = v.caller.Admit(needs, slices.Contains(scopedPaths, path))
		}
		if err == nil {
			v.ctx = v.caller.Context(ctx)
			err = a.memory.run(v, handle)
		}
		if err == nil && v.download != nil {
			err = v.download()
		}
		if err != nil {
			problem := v.problemOf(err)
			v.renderAs(problem.Status, "problem", problem.Title, problem)
		}
	})
}

func peer(r *http.Request) netip.Addr {
	address, _ := netip.ParseAddrPort(r.RemoteAddr)
	return address.Addr().Unmap()
}
