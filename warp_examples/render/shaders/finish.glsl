// Darkens what lies behind its surroundings, which shows the shape of a heap, and scales to the picture.
#ifndef VERTEX
uniform sampler2D scene;
uniform sampler2D depth;
uniform float glow;
out vec4 result;

void main() {
    vec2 at = gl_FragCoord.xy / resolution;
    vec3 color = texture(scene, at).rgb;
    float own = texture(depth, at).r;
    if (glow > 0.0) {
        color = 1.0 - exp(-1.4 * color);
    } else if (own < 1.0) {
        float here = distance_of(own), shade = 0.0;
        for (int k = 0; k < 6; ++k) {
            // Opposite samples cancel on a flat slope, so only hollows darken.
            float size = 0.003 + 0.0035 * float(k), turn = 2.39996 * float(k);
            vec2 step = size * vec2(cos(turn) * resolution.y / resolution.x, sin(turn));
            vec2 around = vec2(distance_of(texture(depth, at + step).r), distance_of(texture(depth, at - step).r));
            vec2 nearer = clamp((here - around) / (here * size), -6.0, 6.0);
            float gap = max(here - around.x, here - around.y) / here;
            shade += clamp(nearer.x + nearer.y, 0.0, 1.0) * (1.0 - smoothstep(0.02, 0.08, gap));
        }
        color *= 1.04 - 0.075 * shade;
    }
    result = vec4(color, 1.0);
}
#endif
