# gdb keeps the registers that it last read, and a server cannot tell it that they have changed.
define hookpost-monitor
  maintenance flush register-cache
end
define hookpost-load
  maintenance flush register-cache
end
