package dial

import (
	"context"
	"net"
	"net/http/httptrace"
	"sync"
	"time"
)

const resolveTimeout = 10 * time.Second

// lookup watches a dialer resolve a name. httptrace's hooks fire inside a net.Dialer,
// so this works through whatever the user has put around one.
type lookup struct {
	host, port string

	mu        sync.Mutex
	ours      bool // the look-up under way is of host
	addresses []string
}

func newLookup(target Target) *lookup {
	host, port, _ := net.SplitHostPort(target.FirstHop())
	return &lookup{host: host, port: port}
}

func (l *lookup) start(info httptrace.DNSStartInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ours = info.Host == l.host
}

func (l *lookup) done(info httptrace.DNSDoneInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ours && info.Err == nil {
		l.addresses = make([]string, len(info.Addrs))
		for i, ip := range info.Addrs {
			l.addresses[i] = net.JoinHostPort(ip.String(), l.port)
		}
	}
}

func (l *lookup) result() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.addresses
}

// Refresh looks target's name up again in the background, if a failure calls for that.
// ctx is a request's, whose values the user's dialer may need.
func (d *Dialer) Refresh(ctx context.Context, target Target) {
	if target.Addresses.claimRefresh() {
		go d.resolve(context.WithoutCancel(ctx), target)
	}
}

// resolve goes through the user's dialer, and stops that before it connects.
func (d *Dialer) resolve(ctx context.Context, target Target) (ok bool) {
	ctx, cancel := context.WithTimeout(untraced{ctx}, resolveTimeout)
	defer cancel()
	l := newLookup(target)
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSStart: l.start,
		DNSDone: func(info httptrace.DNSDoneInfo) {
			l.done(info)
			cancel()
		},
	})
	if c, err := d.open(ctx, target.FirstHop(), target); err == nil && c != nil {
		_ = c.Close()
	}
	addresses := l.result()
	if len(addresses) > 0 {
		target.Addresses.setResolved(addresses)
	}
	return len(addresses) > 0
}

// untraced keeps a request's values for the dialer, but not its hooks, which a look-up may outlive.
type untraced struct{ context.Context }

func (u untraced) Value(key any) any {
	value := u.Context.Value(key)
	if _, isTrace := value.(*httptrace.ClientTrace); isTrace {
		return nil
	}
	return value
}
