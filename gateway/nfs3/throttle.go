package nfs3

// throttle counts a read or a change against its volume's limits. It returns false if so much is waiting that the
// client must try again later: NFSv3 has no other way to slow down one volume of a connection.
func (r *request) throttle() (admitted bool) {
	limiter := r.volume.Limiter()
	if !limiter.Active() || r.call.Proc != procRead && !r.proc.changes {
		return true
	}
	var bytes int64
	if r.call.Proc == procRead || r.call.Proc == procWrite {
		bytes = int64(r.count)
	}
	delay, admitted := limiter.TryReserve(bytes, true)
	if r.call.Proc == procRead {
		r.call.DelayTask(delay)
	} else {
		r.call.DelayReply(delay, nil)
	}
	return admitted
}
