package nfs4

// traits says what compound.evaluate checks before an operation runs.
type traits uint8

const (
	sessionless  traits = 1 << iota // It may come alone, without SEQUENCE.
	onFile                          // It needs a current filehandle, and runs inside that volume's fence.
	modifies                        // A read-only grant refuses it.
	changesState                    // Its result must reach the client, so the reply must have space for it.
)

// operation decodes its arguments and writes the body of its result, which is dropped if it fails.
type operation struct {
	run      func(*compound) status
	traits   traits
	blocking blocking               // The lowest level that an onFile operation needs. It may ask for a higher one.
	atRoot   func(*compound) status // Runs in place of run at the server's root.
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
	opLookup:        {(*compound).lookup, onFile, rarelyBlocks, (*compound).lookupVolume},
	opLookupP:       {(*compound).lookupParent, onFile, rarelyBlocks, answer(errNoEnt)},
	opSecinfo:       {(*compound).secinfo, onFile, rarelyBlocks, (*compound).secinfo},
	opSecinfoNoName: {(*compound).secinfoNoName, onFile, rarelyBlocks, (*compound).secinfoNoName},

	opAccess:  {(*compound).access, onFile, rarelyBlocks, (*compound).access},
	opGetattr: {(*compound).getattr, onFile, rarelyBlocks, (*compound).getattr},
	opVerify:  {(*compound).verify, onFile, rarelyBlocks, (*compound).verify},
	opNVerify: {(*compound).nverify, onFile, rarelyBlocks, (*compound).nverify},
	opSetattr: {(*compound).setattr, onFile | modifies, mayBlock, nil},

	opReaddir:  {(*compound).readdir, onFile, neverBlocks, (*compound).readdir},
	opReadlink: {(*compound).readlink, onFile, rarelyBlocks, answer(errWrongType)},
	opCreate:   {(*compound).create, onFile | modifies, mayBlock, nil},
	opLink:     {(*compound).link, onFile | modifies, mayBlock, nil},
	opRemove:   {(*compound).remove, onFile | modifies, mayBlock, nil},
	opRename:   {(*compound).rename, onFile | modifies, mayBlock, nil},

	opOpen:          {(*compound).open, onFile | changesState, neverBlocks, (*compound).openAtRoot},
	opOpenDowngrade: {(*compound).openDowngrade, onFile | changesState, rarelyBlocks, nil},
	opClose:         {(*compound).close, onFile | changesState, rarelyBlocks, nil},
	opLock:          {(*compound).lock, onFile | changesState, rarelyBlocks, nil},
	opLockT:         {(*compound).lockTest, onFile, rarelyBlocks, nil},
	opLockU:         {(*compound).unlock, onFile | changesState, rarelyBlocks, nil},
	opTestStateID:   {run: (*compound).testStateID},
	opFreeStateID:   {run: (*compound).freeStateID},

	opRead:       {(*compound).read, onFile, neverBlocks, nil},
	opWrite:      {(*compound).write, onFile | modifies, neverBlocks, nil},
	opCommit:     {(*compound).commit, onFile, mayBlock, nil},
	opSeek:       {(*compound).seek, onFile, rarelyBlocks, nil},
	opAllocate:   {(*compound).allocate, onFile | modifies, mayBlock, nil},
	opDeallocate: {(*compound).deallocate, onFile | modifies, mayBlock, nil},
	opCopy:       {(*compound).copy, onFile | modifies, mayBlock, nil},
	opClone:      {(*compound).clone, onFile | modifies, mayBlock, nil},

	opGetXattr:    {(*compound).getXattr, onFile, rarelyBlocks, answer(errNotSupp)},
	opListXattrs:  {(*compound).listXattrs, onFile, rarelyBlocks, answer(errNotSupp)},
	opSetXattr:    {(*compound).setXattr, onFile | modifies, mayBlock, nil},
	opRemoveXattr: {(*compound).removeXattr, onFile | modifies, mayBlock, nil},
}

func answer(result status) func(*compound) status {
	return func(*compound) status { return result }
}
