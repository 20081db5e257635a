// Copies a panel of the overlay, pixel for pixel. The viewport is the panel's place.
#ifndef VERTEX
uniform sampler2D panel;
uniform vec2 corner;  // its top left
out vec4 result;

void main() { result = texelFetch(panel, ivec2(gl_FragCoord.x - corner.x, corner.y - gl_FragCoord.y), 0); }
#endif
