/* wdk-sys includes this header. The driver uses none of it. */
