package nfs3

import (
	"stowage.dev/stowage/store/tree"
)

// A listing starts with "." and "..", which the tree leaves out, so its cookies move up to make space for them.
// Cookies from hashedCookies on are not shifted: they come from hashes, and the last one is already the largest value
// that a client accepts.
const (
	dotCookie     = 1
	dotDotCookie  = 2
	hashedCookies = 1 << 62
)

func toCookie(offset uint64) uint64 {
	if offset < hashedCookies {
		return offset + dotDotCookie
	}
	return offset
}

func fromCookie(cookie uint64) uint64 {
	if cookie < hashedCookies+dotDotCookie {
		return max(cookie, dotDotCookie) - dotDotCookie
	}
	return cookie
}

// page is a reply to READDIR or READDIRPLUS.
type page struct {
	*request
	plus    bool
	end     int // The position that entries must not pass.
	entries int
	full    bool
}

func readdir(r *request) error {
	const trailerBytes = 8
	p := page{request: r, plus: r.call.Proc == procReaddirplus, end: r.out.Len() + r.count - trailerBytes}
	dir, err := r.tree.GetAttr(r.file)
	if err != nil {
		return err
	}
	r.writePostOp(dir, nil)
	r.out.Uint64(0) // cookieverf

	if r.offset < dotCookie {
		p.add(&tree.Entry{Name: ".", FileID: dir.FileID, Handle: r.file, Attr: dir}, dotCookie)
	}
	if r.offset < dotDotCookie {
		up := tree.Entry{Name: "..", FileID: dir.FileID} // For a caller who may list, but not search.
		if up.Handle, up.Attr, up.Err = parent(r.tree, r.caller, r.file); up.Err == nil {
			up.FileID = up.Attr.FileID
		}
		p.add(&up, dotDotCookie)
	}
	eof, err := r.tree.ReadDir(r.caller, r.file, fromCookie(r.offset), p.plus, func(entry *tree.Entry) bool {
		return p.add(entry, toCookie(entry.Cookie))
	})
	switch {
	case err != nil:
		return err
	case p.full && p.entries == 0:
		return errTooSmall
	}
	r.out.Bool(false)
	r.out.Bool(eof && !p.full)
	return nil
}

// add writes an entry, and reports whether it fit.
func (p *page) add(entry *tree.Entry, cookie uint64) bool {
	w := p.out
	position := w.Len()
	w.Bool(true)
	w.Uint64(entry.FileID)
	w.String(entry.Name)
	w.Uint64(cookie)
	if p.plus {
		p.writePostOp(entry.Attr, entry.Err)
		if w.Bool(entry.Err == nil); entry.Err == nil {
			w.Opaque(p.handleBytes(&entry.Handle))
		}
	}
	if p.full = p.full || w.Len() > p.end; p.full {
		w.Truncate(position)
		return false
	}
	p.entries++
	return true
}
