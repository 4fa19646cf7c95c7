/* Puts read-only data with the headers, ahead of the code. It stays unexecutable, and each start maps one part fewer. */
SECTIONS
{
    .rodata : { *(.rodata .rodata.*) }
    .eh_frame_hdr : { *(.eh_frame_hdr) }
    .eh_frame : { KEEP(*(.eh_frame)) }
}
INSERT AFTER .rela.plt;
