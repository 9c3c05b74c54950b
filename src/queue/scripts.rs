//! Puts each Lua script together from the parts in `lua/`.

use std::sync::LazyLock;

use crate::redis::Script;

/// The scripts for one kind of queue.
pub(super) struct Scripts {
    pub(super) submit: Script,
    pub(super) claim: Script,
    pub(super) settle: Script,
    pub(super) adopt: Script,
    pub(super) redrive: Script,
    pub(super) survey: Script,
}

pub(super) static LIST: LazyLock<Scripts> = LazyLock::new(|| Scripts::new(include_str!("lua/list.lua")));
pub(super) static STREAM: LazyLock<Scripts> = LazyLock::new(|| Scripts::new(include_str!("lua/stream.lua")));

impl Scripts {
    fn new(messages: &str) -> Self {
        let modules = [
            ("queue", include_str!("lua/queue.lua")),
            ("messages", messages),
            ("leases", include_str!("lua/leases.lua")),
        ];
        let modules = modules.map(|(name, source)| format!("local {name} = (function()\n{source}end)()\n")).concat();
        let script = |flags: &str, main: &str| Script::new(format!("#!lua flags={flags}\n{modules}{main}"));
        // A full Redis refuses new messages, but must let its queues drain.
        Self {
            submit: script("", include_str!("lua/submit.lua")),
            claim: script("allow-oom", include_str!("lua/claim.lua")),
            settle: script("allow-oom", include_str!("lua/settle.lua")),
            adopt: script("allow-oom", include_str!("lua/adopt.lua")),
            redrive: script("allow-oom", include_str!("lua/redrive.lua")),
            survey: script("no-writes", include_str!("lua/survey.lua")),
        }
    }
}
