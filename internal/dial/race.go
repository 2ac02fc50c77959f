package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

const (
	// The next address joins the race when one has taken this long to connect (RFC 8305), or to shake hands.
	connectDelay   = 250 * time.Millisecond
	handshakeDelay = time.Second
	// cancelTimeout is how long a canceled race waits for a dialer that may ignore its context.
	cancelTimeout = 50 * time.Millisecond
)

// A Race makes one connection. It begins with the name, or with a good address if
// one is known to be bad, and tries further addresses when that fails or is slow.
type Race struct {
	Target Target // not to be changed

	dialer *Dialer
	moved  chan struct{} // a runner has begun to connect, or has connected

	mu    sync.Mutex
	steps []step // in the order in which they began
}

// step is one runner's try at one address.
type step struct {
	runner    *runner
	address   string
	began     time.Time // of connecting, and then of the handshake
	connected bool
	over      bool
}

// runner is one call of the user's dialer, and the handshakes that follow.
type runner struct {
	literal string // "" for the name
	cancel  context.CancelFunc

	// Guarded by Race.mu.
	reached bool   // the dialer began to connect
	peer    string // what it connected to
}

type result struct {
	runner *runner
	sock   *conn.Socket
	dialed bool // the dialer returned a connection
	err    error
}

// NewRace prepares a dial.
func (d *Dialer) NewRace(target Target) *Race {
	return &Race{Target: target, dialer: d, moved: make(chan struct{}, 1)}
}

// Run returns a socket that is ready for a request, and its peer's address. Call it once.
func (r *Race) Run(ctx context.Context) (sock *conn.Socket, address string, err error) {
	addresses := r.Target.Addresses
	var running sync.WaitGroup
	var runners []*runner
	results, over := make(chan result), make(chan struct{})
	defer func() {
		close(over)
		for _, loser := range runners {
			loser.cancel()
		}
		if ctx.Err() != nil { // The slot should stay taken while a socket may be open.
			awaitBriefly(&running)
		}
	}()
	start := func(literal string) {
		runCtx, cancel := context.WithCancel(ctx)
		run := &runner{literal: literal, cancel: cancel}
		runners = append(runners, run)
		r.begin(run, literal)
		running.Go(func() {
			res := r.run(runCtx, run)
			select {
			case results <- res:
			case <-over:
				if res.sock != nil {
					_ = res.sock.Close()
				}
			}
		})
	}

	first := r.firstAddress(ctx)
	start(first)
	usedName := first == ""
	var slow <-chan time.Time
	for len(runners) > 0 {
		lastResort := true // Where a handshake has failed, an outage must not multiply them.
		select {
		case <-ctx.Done():
			return nil, "", context.Cause(ctx)
		case <-r.moved:
			slow = r.timer()
			continue
		case <-slow:
			lastResort = !r.shakingHands()
			if !lastResort {
				r.SetAside()
			}
		case res := <-results:
			runners = slices.DeleteFunc(runners, func(run *runner) bool { return run == res.runner })
			address, refused := r.finish(ctx, res)
			switch {
			case res.err == nil:
				return res.sock, cmp.Or(address, r.peerOf(res.sock)), nil
			case errors.Is(res.err, fault.ErrFinal):
				return nil, "", res.err
			case refused:
				addresses.useNameOnly()
			case first != "" && first == r.Target.Probe && len(r.tried()) == 1:
				return nil, "", res.err
			case err == nil || res.dialed || errors.Is(err, context.Canceled):
				err = res.err
			}
			if len(runners) > 0 && r.shakingHands() {
				continue
			}
			lastResort = !res.dialed
		}
		tried := r.tried()
		if len(tried) == 0 { // The dialer refused the name, or could not resolve it.
			break
		}
		if next := addresses.next(tried, r.Target.Avoid, lastResort); next != "" {
			start(next)
		} else if !usedName && lastResort { // The list may be out of date.
			usedName, err = true, nil
			start("")
		}
	}
	return nil, "", err
}

// firstAddress returns "" for the name.
func (r *Race) firstAddress(ctx context.Context) string {
	addresses, probe := r.Target.Addresses, r.Target.Probe
	steers, fresh := addresses.steers(r.Target.Avoid)
	switch {
	case !steers && probe == "" || !fresh && !r.dialer.resolve(ctx, r.Target):
		return ""
	case addresses.lists(probe):
		return probe
	}
	return addresses.next(nil, r.Target.Avoid, false)
}

func awaitBriefly(running *sync.WaitGroup) {
	done := make(chan struct{})
	go func() {
		running.Wait()
		close(done)
	}()
	layer.Wait(context.Background(), done, cancelTimeout)
}

// peerOf names a peer that the dialer did not show. As in net/http, a stand-in for a socket is not asked for an address.
func (r *Race) peerOf(sock *conn.Socket) string {
	if sock.HasDescriptor() && sock.RemoteAddr() != nil {
		return sock.RemoteAddr().String()
	}
	return r.Target.FirstHop()
}

// run dials, and learns through httptrace which addresses that takes. Only a dialer that
// is seen to resolve the name, and to connect to one of its addresses, is given literal ones.
func (r *Race) run(ctx context.Context, run *runner) result {
	l := newLookup(r.Target)
	trace := &httptrace.ClientTrace{
		DNSStart: l.start,
		DNSDone:  l.done,
		ConnectStart: func(_, address string) {
			if addresses := l.result(); run.literal == "" && slices.Contains(addresses, address) {
				r.Target.Addresses.setResolved(addresses)
				r.begin(run, address)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			run.reached = true
		},
		ConnectDone: func(_, address string, err error) { r.connectDone(ctx, run, address, err) },
	}
	if r.dialer.leavesTLSToUser(r.Target) {
		trace = nil
	}
	sock, dialed, err := r.dialer.connect(ctx, trace, cmp.Or(run.literal, r.Target.FirstHop()), r.Target)
	return result{run, sock, dialed, err}
}

func (r *Race) begin(run *runner, address string) {
	if address != "" {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.steps = append(r.steps, step{runner: run, address: address, began: time.Now()})
		layer.Signal(r.moved)
	}
}

// connectDone sets aside an address that failed, or those that this one has overtaken.
func (r *Race) connectDone(ctx context.Context, run *runner, address string, err error) {
	var bad []string
	r.mu.Lock()
	at := slices.IndexFunc(r.steps, func(s step) bool { return s.runner == run && s.address == address && !s.over && !s.connected })
	if err == nil && (at >= 0 || run.peer == "") { // A net.Dialer that tries both families keeps the first to connect.
		run.peer = address
	}
	switch {
	case at < 0:
	case err != nil:
		r.steps[at].over = true
		if ctx.Err() == nil && !errors.Is(err, context.Canceled) {
			bad = append(bad, address)
		}
	default:
		r.steps[at].connected, r.steps[at].began = true, time.Now()
		for i := range r.steps {
			s := &r.steps[i]
			if s.connected || s.over {
				continue
			}
			s.over = true
			if i < at && s.address != address {
				bad = append(bad, s.address)
			}
			if s.runner != run {
				s.runner.cancel()
			}
		}
		layer.Signal(r.moved)
	}
	r.mu.Unlock()
	r.setAside(run, bad...)
}

// finish returns the address that a runner connected to, and whether the dialer refused its literal.
func (r *Race) finish(ctx context.Context, res result) (address string, refused bool) {
	_, unsuitable := errors.AsType[*net.AddrError](res.err) // Such as IPv6 for a dialer that asks for tcp4.
	var bad []string
	r.mu.Lock()
	address = res.runner.peer
	refused = res.err != nil && !res.dialed && res.runner.literal != "" && !res.runner.reached && !unsuitable && !errors.Is(res.err, context.Canceled)
	for i := range r.steps {
		if s := &r.steps[i]; s.runner == res.runner && !s.over {
			s.over = true
			if res.err != nil && !refused && ctx.Err() == nil && !errors.Is(res.err, fault.ErrFinal) {
				bad = append(bad, s.address)
			}
		}
	}
	r.mu.Unlock()
	r.setAside(res.runner, bad...)
	return address, refused
}

// SetAside blames the addresses that the race is waiting for, and returns one of them, or "".
func (r *Race) SetAside() (address string) {
	r.mu.Lock()
	pending := slices.DeleteFunc(slices.Clone(r.steps), func(s step) bool { return s.over })
	r.mu.Unlock()
	for _, s := range pending {
		r.setAside(s.runner, s.address)
		address = s.address
	}
	return address
}

func (r *Race) setAside(run *runner, addresses ...string) {
	for _, address := range addresses {
		r.Target.Addresses.setAside(address, run.literal != "") // Otherwise the name has only just been resolved.
	}
}

// timer fires when the newest step under way has taken too long.
func (r *Race) timer() <-chan time.Time {
	newest, found := r.newest()
	if !found {
		return nil
	}
	delay := connectDelay
	if newest.connected {
		delay = handshakeDelay
	}
	return time.After(delay - time.Since(newest.began))
}

func (r *Race) shakingHands() bool {
	newest, _ := r.newest()
	return newest.connected
}

func (r *Race) newest() (s step, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range slices.Backward(r.steps) {
		if !s.over {
			return s, true
		}
	}
	return step{}, false
}

func (r *Race) tried() (addresses []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.steps {
		addresses = append(addresses, s.address)
	}
	return addresses
}
