"""The only words of a request that are sent to a model: common English and settings terms.

Add no word that says something about a person, or that is usual as the name of an app or folder.
"""

_GRAMMAR = """
a about above after again against all allow allowed almost alone already also always am an and
another any anymore anything are aren't around as at away back be because been before being below
between both but by can can't cannot could did didn't do does doesn't doing don't done dont down
during each either else enough entirely even ever every everything except far few fewer first for
from further get gets getting give go goes going had half has hasn't have having here how however i
I I'd I'll I'm I've i'm if in inside instead into is isn't it it's its itself just least less let
let's like little long longer lot make makes many may me might mine more most much must my need
needs neither never new next no none nor not nothing now of off often ok okay on once one only onto
or other others our out outside over own per please prefer quite rather really same shall should
shouldn't so some something sometimes soon still such than thank thanks that that's the their them
then there these they thing things this those though through time times to too twice two under
unless until up us very want wants was way we well were what whatever when whenever where whether
which while who whole why will wish with within without won't would yes yet you your and/or on/off
"""
_SETTINGS = """
access act acting action actions active activity add aggressive android app application applications
approval approve apps ask asking auto automatic automatically avoid background battery behave binder
block blocked blocking budget busy cache cached called calls cap careful cautious change changes
changing charge charger charging check close closed closing computer confirm confirmation
conservative content contents cpu cut data decrease default desktop directories directory disable
disabled disk double drain draining drive dry ebpf enable enabled energy events evict exclude
excluded excluding fanotify fast faster file files focus focused folder folders forget free freeing
freeze gentle halve hands high higher home hour hourly hours ignore ignored ignoring include
increase index interfere keep keeping kill killed killing laptop launch launched launches learn
learning leave leaving limit list listen load loaded loading loads lock locked look looking low
lower machine mains manage max maximum memory mess min minimum mode monitor monitoring named
notification notifications observe observing open opened opening page pause permission phone plug
plugged plugin plugins power prefetch prefetching preload preloaded preloading preloads pressure
prevent prewarm privacy private proc_events process processes program programs protect protected
protecting protection quiet quit raise ram read reading reads reclaim record recording reduce
release releasing remember remove reset restrict resume risky run running runs safe save saving scan
scanning screen see set setting settings shield shrink shrinking skip slow slower source sources
spare speed ssd start started starting starts stay stop stopped stops strict stricter stuff swap
swapped swapping switch system take takes taking touch touched touching track tracking turn
unattended unignore unplug unplugged unprotect untouched usage use used uses using wait warm warmed
warming watch watching window windows dipecs DiPECS RAM SSD CPU AC I/O i/o Android KeepAlive
PreWarmProcess PrefetchFile ReleaseMemory PluginAction
"""

WORDS = frozenset(f"{_GRAMMAR} {_SETTINGS}".split())
