package nfs4

// traits says what compound.evaluate checks before an operation runs.
type traits uint8

const (
	sessionless  traits = 1 << iota // It may come alone, without SEQUENCE.
	onFile                          // It needs a current filehandle, and runs inside that volume's fence.
	modifies                        // A read-only grant refuses it.
	changesState                    // Its result must reach the client, so the reply must have space for it.
)

// handler decodes the arguments of an operation, and writes the body of its result, which is dropped if it fails.
type handler func(*compound) status

type operation struct {
	run      handler
	traits   traits
	blocking blocking // The lowest level that an onFile operation needs. It may ask for a higher one.
	atRoot   handler  // Runs in place of run at the server's root.
}

var operations = [opRemoveXattr + 1]operation{
	opExchangeID:        {run: clientOp((*clientOps).exchangeID), traits: sessionless},
	opDestroyClientID:   {run: clientOp((*clientOps).destroyClientID), traits: sessionless},
	opReclaimComplete:   {run: clientOp((*clientOps).reclaimComplete)},
	opCreateSession:     {run: sessionOp((*sessionOps).createSession), traits: sessionless},
	opDestroySession:    {run: sessionOp((*sessionOps).destroySession), traits: sessionless},
	opBindConnToSession: {run: sessionOp((*sessionOps).bindConnToSession), traits: sessionless},
	opBackchannelCtl:    {run: sessionOp((*sessionOps).backchannelCtl)},
	opSequence:          {run: runSequence},

	opPutRootFH: {run: handleOp((*handleOps).putRootFH)},
	opPutPubFH:  {run: handleOp((*handleOps).putRootFH)},
	opPutFH:     {run: handleOp((*handleOps).putFH)},
	opGetFH:     {run: handleOp((*handleOps).getFH)},
	opSaveFH:    {run: handleOp((*handleOps).saveFH)},
	opRestoreFH: {run: handleOp((*handleOps).restoreFH)},
	opLookup:    {handleOp((*handleOps).lookup), onFile, rarelyBlocks, handleOp((*handleOps).lookupVolume)},
	opLookupP:   {handleOp((*handleOps).lookupParent), onFile, rarelyBlocks, answer(errNoEnt)},
	opSecinfo:   {handleOp((*handleOps).secinfo), onFile, rarelyBlocks, handleOp((*handleOps).secinfo)},
	opSecinfoNoName: {
		handleOp((*handleOps).secinfoNoName), onFile, rarelyBlocks, handleOp((*handleOps).secinfoNoName),
	},

	opAccess:  {attrOp((*attrOps).access), onFile, rarelyBlocks, attrOp((*attrOps).access)},
	opGetattr: {attrOp((*attrOps).getattr), onFile, rarelyBlocks, attrOp((*attrOps).getattr)},
	opVerify:  {attrOp((*attrOps).verify), onFile, rarelyBlocks, attrOp((*attrOps).verify)},
	opNVerify: {attrOp((*attrOps).nverify), onFile, rarelyBlocks, attrOp((*attrOps).nverify)},
	opSetattr: {attrOp((*attrOps).setattr), onFile | modifies, mayBlock, nil},

	opReaddir:  {runReaddir, onFile, neverBlocks, runReaddir},
	opReadlink: {dirOp((*directoryOps).readlink), onFile, rarelyBlocks, answer(errWrongType)},
	opCreate:   {dirOp((*directoryOps).create), onFile | modifies, mayBlock, nil},
	opLink:     {dirOp((*directoryOps).link), onFile | modifies, mayBlock, nil},
	opRemove:   {dirOp((*directoryOps).remove), onFile | modifies, mayBlock, nil},
	opRename:   {dirOp((*directoryOps).rename), onFile | modifies, mayBlock, nil},

	opOpen:          {openOp((*openOps).open), onFile | changesState, neverBlocks, openOp((*openOps).openAtRoot)},
	opOpenDowngrade: {openOp((*openOps).openDowngrade), onFile | changesState, rarelyBlocks, nil},
	opClose:         {openOp((*openOps).close), onFile | changesState, rarelyBlocks, nil},
	opLock:          {lockOp((*lockOps).lock), onFile | changesState, rarelyBlocks, nil},
	opLockT:         {lockOp((*lockOps).lockTest), onFile, rarelyBlocks, nil},
	opLockU:         {lockOp((*lockOps).unlock), onFile | changesState, rarelyBlocks, nil},
	opTestStateID:   {run: stateIDOp((*stateIDOps).testStateID)},
	opFreeStateID:   {run: stateIDOp((*stateIDOps).freeStateID)},

	opRead:       {ioOp((*ioOps).read), onFile, neverBlocks, nil},
	opWrite:      {ioOp((*ioOps).write), onFile | modifies, neverBlocks, nil},
	opCommit:     {ioOp((*ioOps).commit), onFile, mayBlock, nil},
	opSeek:       {ioOp((*ioOps).seek), onFile, rarelyBlocks, nil},
	opAllocate:   {ioOp((*ioOps).allocate), onFile | modifies, mayBlock, nil},
	opDeallocate: {ioOp((*ioOps).deallocate), onFile | modifies, mayBlock, nil},
	opCopy:       {ioOp((*ioOps).copy), onFile | modifies, mayBlock, nil},
	opClone:      {ioOp((*ioOps).clone), onFile | modifies, mayBlock, nil},

	opGetXattr:    {xattrOp((*xattrOps).getXattr), onFile, rarelyBlocks, answer(errNotSupp)},
	opListXattrs:  {xattrOp((*xattrOps).listXattrs), onFile, rarelyBlocks, answer(errNotSupp)},
	opSetXattr:    {xattrOp((*xattrOps).setXattr), onFile | modifies, mayBlock, nil},
	opRemoveXattr: {xattrOp((*xattrOps).removeXattr), onFile | modifies, mayBlock, nil},
}

func answer(result status) handler {
	return func(*compound) status { return result }
}

// The functions below pass an operation to its family in a compound.

func runSequence(c *compound) status { return c.sequencer.sequence() }
func runReaddir(c *compound) status  { return c.readdirOp.readdir() }

func clientOp(run func(*clientOps) status) handler {
	return func(c *compound) status { return run(&c.clientOps) }
}

func sessionOp(run func(*sessionOps) status) handler {
	return func(c *compound) status { return run(&c.sessionOps) }
}

func handleOp(run func(*handleOps) status) handler {
	return func(c *compound) status { return run(&c.handleOps) }
}

func attrOp(run func(*attrOps) status) handler {
	return func(c *compound) status { return run(&c.attrOps) }
}

func dirOp(run func(*directoryOps) status) handler {
	return func(c *compound) status { return run(&c.directoryOps) }
}

func openOp(run func(*openOps) status) handler {
	return func(c *compound) status { return run(&c.openOps) }
}

func lockOp(run func(*lockOps) status) handler {
	return func(c *compound) status { return run(&c.lockOps) }
}

func stateIDOp(run func(*stateIDOps) status) handler {
	return func(c *compound) status { return run(&c.stateIDOps) }
}

func ioOp(run func(*ioOps) status) handler {
	return func(c *compound) status { return run(&c.ioOps) }
}

func xattrOp(run func(*xattrOps) status) handler {
	return func(c *compound) status { return run(&c.xattrOps) }
}
