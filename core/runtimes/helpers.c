/* The files of conf/helpers, which a row's `helpers` has written beside the code. */
#include "base/text.h"
#include "runtimes/runtimes.h"

static const char java_compiler[] = {
#include "conf/helpers/CordonCompiler.java.inc"
    0};
static const char c_flush[] = {
#include "conf/helpers/flush.c.inc"
    0};
static const char node_flush[] = {
#include "conf/helpers/flush.cjs.inc"
    0};
static const char ruby_flush[] = {
#include "conf/helpers/flush.rb.inc"
    0};
static const char python_flush[] = {
#include "conf/helpers/sitecustomize.py.inc"
    0};
static const char node_warm[] = {
#include "conf/helpers/warm.cjs.inc"
    0};
static const char ruby_warm[] = {
#include "conf/helpers/warm.rb.inc"
    0};
static const char python_warm[] = {
#include "conf/helpers/warm.py.inc"
    0};
static const char python_copy[] = {
#include "conf/helpers/warm_copy.py.inc"
    0};
static const char python_save[] = {
#include "conf/helpers/warm_save.py.inc"
    0};

const char *runtime_helper(const char *name)
{
    static const struct {
        const char *name, *text;
    } helpers[] = {{"CordonCompiler.java", java_compiler},
                   {"flush.c", c_flush},
                   {"flush.cpp", c_flush},
                   {"flush.cjs", node_flush},
                   {"flush.rb", ruby_flush},
                   {"sitecustomize.py", python_flush},
                   {"warm.cjs", node_warm},
                   {"warm.py", python_warm},
                   {"warm.rb", ruby_warm},
                   {"warm_copy.py", python_copy},
                   {"warm_save.py", python_save}};
    for (size_t i = 0; i < COUNT(helpers); i++)
        if (text_equal(helpers[i].name, name))
            return helpers[i].text;
    return NULL;
}
