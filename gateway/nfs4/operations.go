package nfs4

// traits says what compound.evaluate checks before an operation runs.
type traits uint8

const (
	sessionless  traits = 1 << iota // It may come alone, without SEQUENCE.
	onFile                          // It needs a current filehandle, and runs inside that volume's fence.
	modifies                        // A read-only grant refuses it.
	changesState                    // Its result must reach the client, as for modifies.
)

// operation decodes its arguments and writes the body of its result, which is dropped if it fails.
type operation struct {
	run    func(*compound) status
	traits traits
	place  place                  // The least that an onFile operation needs. It may ask for more.
	atRoot func(*compound) status // Runs in place of run at the server's root.
}

var operations = [opRemoveXattr + 1]operation{
	opExchangeID:        {run: (*compound).exchangeID, traits: sessionless},
	opDestroyClientID:   {run: (*compound).destroyClientID, traits: sessionless},
	opReclaimComplete:   {run: (*compound).reclaimComplete},
	opCreateSession:     {run: (*compound).createSession, traits: sessionless},
	opDestroySession:    {run: (*compound).destroySession, traits: sessionless},
	opBindConnToSession: {run: (*compound).bindConnToSession, traits: sessionless},
	opBackchannelCtl:    {run: (*compound).backchannelCtl},
	opSequence:          {run: (*compound).sequence},

	opPutRootFH:     {run: (*compound).putRootFH},
	opPutPubFH:      {run: (*compound).putRootFH},
	opPutFH:         {run: (*compound).putFH},
	opGetFH:         {run: (*compound).getFH},
	opSaveFH:        {run: (*compound).saveFH},
	opRestoreFH:     {run: (*compound).restoreFH},
	opLookup:        {(*compound).lookup, onFile, briefly, (*compound).lookupVolume},
	opLookupP:       {(*compound).lookupParent, onFile, briefly, answer(errNoEnt)},
	opSecinfo:       {(*compound).secinfo, onFile, briefly, (*compound).secinfo},
	opSecinfoNoName: {(*compound).secinfoNoName, onFile, briefly, (*compound).secinfoNoName},

	opAccess:  {(*compound).access, onFile, briefly, (*compound).access},
	opGetattr: {(*compound).getattr, onFile, briefly, (*compound).getattr},
	opVerify:  {(*compound).verify, onFile, briefly, (*compound).verify},
	opNVerify: {(*compound).nverify, onFile, briefly, (*compound).nverify},
	opSetattr: {(*compound).setattr, onFile | modifies, onWorker, nil},

	opReaddir:  {(*compound).readdir, onFile, inline, (*compound).readdir},
	opReadlink: {(*compound).readlink, onFile, briefly, answer(errWrongType)},
	opCreate:   {(*compound).create, onFile | modifies, onWorker, nil},
	opLink:     {(*compound).link, onFile | modifies, onWorker, nil},
	opRemove:   {(*compound).remove, onFile | modifies, onWorker, nil},
	opRename:   {(*compound).rename, onFile | modifies, onWorker, nil},

	opOpen:          {(*compound).open, onFile | changesState, inline, (*compound).openAtRoot},
	opOpenDowngrade: {(*compound).openDowngrade, onFile | changesState, briefly, nil},
	opClose:         {(*compound).close, onFile | changesState, briefly, nil},
	opLock:          {(*compound).lock, onFile | changesState, briefly, nil},
	opLockT:         {(*compound).lockTest, onFile, briefly, nil},
	opLockU:         {(*compound).unlock, onFile | changesState, briefly, nil},
	opTestStateID:   {run: (*compound).testStateID},
	opFreeStateID:   {run: (*compound).freeStateID},

	opRead:       {(*compound).read, onFile, inline, nil},
	opWrite:      {(*compound).write, onFile | modifies, inline, nil},
	opCommit:     {(*compound).commit, onFile, onWorker, nil},
	opSeek:       {(*compound).seek, onFile, briefly, nil},
	opAllocate:   {(*compound).allocate, onFile | modifies, onWorker, nil},
	opDeallocate: {(*compound).deallocate, onFile | modifies, onWorker, nil},
	opCopy:       {(*compound).copy, onFile | modifies, onWorker, nil},
	opClone:      {(*compound).clone, onFile | modifies, onWorker, nil},

	opGetXattr:    {(*compound).getXattr, onFile, briefly, answer(errNotSupp)},
	opListXattrs:  {(*compound).listXattrs, onFile, briefly, answer(errNotSupp)},
	opSetXattr:    {(*compound).setXattr, onFile | modifies, onWorker, nil},
	opRemoveXattr: {(*compound).removeXattr, onFile | modifies, onWorker, nil},
}

func answer(result status) func(*compound) status {
	return func(*compound) status { return result }
}
