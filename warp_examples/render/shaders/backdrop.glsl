// The sky, and an endless floor with a grid.
#ifndef VERTEX
uniform mat3 to_ground;  // from view space to two horizontal axes and up
uniform vec3 eye;        // in those axes, with z from the floor; z < 0 means no floor
uniform vec3 grid;       // the spacing, and where the grid is brightest
uniform float reach;
uniform float darkness;
out vec4 result;

float lines(vec2 at) {
    vec2 distance = abs(fract(at - 0.5) - 0.5) / fwidth(at);
    return (1.0 - min(min(distance.x, distance.y), 1.0)) * (1.0 - smoothstep(0.1, 0.4, length(fwidth(at))));
}

void main() {
    vec3 ray = to_ground * ray_through(gl_FragCoord.xy);
    vec3 color = darkness * mix(vec3(0.105, 0.125, 0.165), vec3(0.050, 0.060, 0.090), gl_FragCoord.y / resolution.y);
    float distance = eye.z / max(-ray.z, 1e-6);
    vec2 at = eye.xy + distance * ray.xy;
    float line = lines(at / grid.x);
    gl_FragDepth = 1.0;
    if (eye.z > 0.0 && distance < clip.y) {
        vec2 off = (at - grid.yz) / reach;
        color = mix(color, vec3(0.215, 0.240, 0.290) + 0.075 * line, exp(-dot(off, off)));
        gl_FragDepth = depth_of(max(distance, clip.x));
    }
    result = vec4(color, 1.0);
}
#endif
